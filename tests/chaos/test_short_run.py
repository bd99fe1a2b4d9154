"""One wave of the chaos run: each kind of process is killed once and paused once."""

from random import Random

from tests.chaos.faults import KINDS, draw
from tests.chaos.run import Plan, run

SHORT = Plan(
    requests=200,
    faults=10,
    seed=209,
    hosts=10,
    gap=0.4,
    pauses=(0.5, 1.5),
    # Shorter timers, so that the test does not sit them out.
    options=(
        ("conductor", "resend_interval", 1),
        ("DEFAULT", "rpc_response_timeout", 2),
        ("leases", "preemption_margin", 0.3),
    ),
)


def test_the_wave_takes_the_api_down_last():
    """Any sooner, and the faults after it would find no request in flight."""
    counts = dict.fromkeys(KINDS, SHORT.processes) | {"broker": 1, "database": 1}
    last = draw(Random(SHORT.seed), SHORT.faults, counts, SHORT.pauses)[-1]
    assert (last.kind, last.action) == ("database", "kill")


def test_no_promise_is_broken_under_ten_overlapping_faults(tmp_path):
    result = run(SHORT, tmp_path)
    assert result.problems == []
    assert (result.requests.total(), len(result.faults)) == (200, 10)
    assert result.requests["create, with a port"] > 0
    assert result.guests_started > 0
    assert result.leases.total() > 0
    assert result.filled_with > 0
