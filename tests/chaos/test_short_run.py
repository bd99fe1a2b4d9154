"""One wave of the chaos run: each kind of process is killed once and paused once."""

from tests.chaos.run import Plan, run

# Shorter timers, so that the test does not sit them out.
_OPTIONS = (("conductor", "resend_interval", 1), ("DEFAULT", "rpc_response_timeout", 2))


def test_no_promise_is_broken_under_ten_overlapping_faults(tmp_path):
    plan = Plan(requests=200, faults=10, hosts=10, gap=0.4, pauses=(0.5, 1.5), options=_OPTIONS)
    result = run(plan, tmp_path)
    assert result.problems == []
    assert (result.requests.total(), len(result.faults)) == (200, 10)
    assert result.guests_started > 0
    assert result.filled_with > 0
