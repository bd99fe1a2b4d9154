"""An audit allows a move its two ends, and no more. `take_step` audits every honest step."""

import pytest
from msgspec.structs import replace

from conductor.audit.report import audit
from hostler.ledger import claims
from hostler.ledger.servers import guests
from hostler.ledger.servers.states import save_states
from hostler.model.guests import Power
from hostler.model.servers import Task
from tests.support.manual import add_group, get_server
from tests.unit.conductor.moves.steps import (
    COLD,
    LIVE,
    RESIZE,
    SMALL,
    abort,
    audit_codes,
    begin_group_move,
    begin_move,
    boot,
    cloud_for_moves,
    run_to,
    take_step,
)


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_moves(make_cloud)


@pytest.mark.parametrize("end", "ab")
def test_each_end_needs_its_claim(cloud, end):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    cloud.ledger.write(lambda tx: claims.release(tx, [(x, end)]))
    assert "server-host-wrong" in audit_codes(cloud)


@pytest.mark.parametrize("host", "ab")
def test_a_destination_needs_the_new_size(cloud, host):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host=host), Task.SENDING)
    small = replace(get_server(cloud, x).move.claim, amounts=SMALL.amounts)
    cloud.ledger.write(lambda tx: claims.exchange(tx, [small]))
    assert audit_codes(cloud) == ["claim-differs-from-flavor"]


@pytest.mark.parametrize(
    ("host", "power", "codes"),
    [
        ("a", Power.RUNNING, ["guest-duplicated"]),
        ("a", None, ["guest-missing"]),
        ("c", Power.OFF, ["guest-duplicated", "guest-without-claim"]),
    ],
)
def test_before_a_confirm_each_end_has_a_copy_and_one_runs(cloud, host, power, codes):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), None)
    cloud.ledger.write(lambda tx: guests.record(tx, {(x, host): power}))
    assert audit_codes(cloud) == codes


@pytest.mark.parametrize("task", [None, Task.AWAITING_GROUP])
def test_a_move_that_nothing_drives_is_stranded(cloud, task):
    server = get_server(cloud, run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING))
    cloud.ledger.write(lambda tx: save_states(tx, [replace(server, task=task)]))
    assert "move-stranded" in audit_codes(cloud)


def test_a_send_is_overdue_only_once_its_abort_is(cloud):
    def overdue_after(seconds):
        cloud.now += seconds
        return [each.hosts for each in audit(cloud.ledger, cloud.conf, 600).violations]

    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    assert overdue_after(700) == []
    abort(cloud, x)
    assert (overdue_after(500), overdue_after(200)) == ([], [["a"]])


def test_a_member_must_keep_an_end_with_its_affinity_group(cloud):
    group = add_group(cloud, "affinity")
    ids = [boot(cloud, group_id=group) for _ in range(2)]
    begin_group_move(cloud, ids, LIVE, preferred_host="b")
    take_step(cloud, ids[0])
    cloud.ledger.write(lambda tx: claims.release(tx, list(zip(ids, "ab", strict=True))))
    assert "affinity-broken" in audit_codes(cloud)


def test_a_move_that_is_long_past_its_window_is_reported(cloud):
    run_to(cloud, x := begin_move(cloud, boot(cloud), COLD), None)
    conf = cloud.conf_with(DEFAULT={"resize_confirm_window": 60})
    for seconds, found in ((65, []), (10, [("confirm-overdue", (x,))])):
        cloud.now += seconds
        violations = audit(cloud.ledger, conf, 10).violations
        assert [(each.code, tuple(each.servers)) for each in violations] == found
