"""An audit allows a move its two ends, and no more. The bench audits every honest step."""

import pytest
from msgspec.structs import replace

from conductor.audit.report import audit
from hostler.ledger import claims
from hostler.ledger.servers import guests
from hostler.ledger.servers.states import save_states
from hostler.model.guests import Power
from hostler.model.servers import Task
from tests.unit.conductor.moves.bench import COLD, LIVE, RESIZE, SMALL, MoveBench


@pytest.fixture
def bench(ledger):
    return MoveBench(ledger)


@pytest.mark.parametrize("end", "ab")
def test_each_end_needs_its_claim(bench, end):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    bench.ledger.write(lambda tx: claims.release(tx, [(x, end)]))
    assert "server-host-wrong" in bench.codes()


@pytest.mark.parametrize("host", "ab")
def test_a_destination_needs_the_new_size(bench, host):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host=host), Task.SENDING)
    small = replace(bench[x].move.claim, amounts=SMALL.amounts)
    bench.ledger.write(lambda tx: claims.exchange(tx, [small]))
    assert bench.codes() == ["claim-differs-from-flavor"]


@pytest.mark.parametrize(
    ("host", "power", "codes"),
    [
        ("a", Power.RUNNING, ["guest-duplicated"]),
        ("a", None, ["guest-missing"]),
        ("c", Power.OFF, ["guest-duplicated", "guest-without-claim"]),
    ],
)
def test_before_a_confirm_each_end_has_a_copy_and_one_runs(bench, host, power, codes):
    x = bench.run_to(bench.begin(bench.boot(), COLD), None)
    bench.ledger.write(lambda tx: guests.record(tx, {(x, host): power}))
    assert bench.codes() == codes


@pytest.mark.parametrize("task", [None, Task.AWAITING_GROUP])
def test_a_move_that_nothing_drives_is_stranded(bench, task):
    server = bench[bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)]
    bench.ledger.write(lambda tx: save_states(tx, [replace(server, task=task)]))
    assert "move-stranded" in bench.codes()


def test_a_send_is_overdue_only_once_its_abort_is(bench):
    def overdue_after(seconds):
        bench.now += seconds
        return [each.hosts for each in audit(bench.ledger, 600, "default").violations]

    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    assert overdue_after(700) == []
    bench.abort(x)
    assert (overdue_after(500), overdue_after(200)) == ([], [["a"]])


def test_a_member_must_keep_an_end_with_its_affinity_group(bench):
    group = bench.group("affinity")
    ids = [bench.boot(group_id=group) for _ in range(2)]
    bench.begin_unit(ids, LIVE, preferred_host="b")
    bench.step(ids[0])
    bench.ledger.write(lambda tx: claims.release(tx, list(zip(ids, "ab", strict=True))))
    assert "affinity-broken" in bench.codes()
