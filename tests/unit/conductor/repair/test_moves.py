"""Backups that were taken before or during a move."""

import pytest
from msgspec.structs import replace

from conductor.audit.report import audit
from conductor.moves.confirm_window import ConfirmWindow
from hostler.ledger import claims, flavors, moves, schema
from hostler.ledger import servers as server_labels
from hostler.model.guests import Operation, Power
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.servers import Labels, Task
from hostler.model.tasks import ResultStatus
from tests.support import values
from tests.support.manual import MEMBER, finish_task, get_server, quota_usage
from tests.unit.conductor.repair.steps import (
    advice_after_repair,
    back_up,
    boot,
    build_guest,
    power_off,
    repair_actions,
    report_guests,
    restore_backup,
)
from tests.unit.scheduler import build

WIDE = values.flavor(2, 2048)


def resize(cloud, server, host, until):
    """Takes the ledger as far as this task. The hosts' guests are the test's to set."""
    cloud.ledger.write(lambda tx: flavors.add(tx, WIDE))
    request = MoveRequest(kind=MoveKind.RESIZE, flavor_id=WIDE.id, host=host)
    cloud.operations.moves.begin(MEMBER, server.id, request)
    cloud.conf.set_override("allow_resize_to_same_host", True)
    build.placer(cloud.ledger, cloud.conf).place([[server.id]])
    powers = {Task.SENDING: Power.OFF, Task.ARRIVING: Power.RUNNING}
    while (server := get_server(cloud, server)).task is not until:
        stays = Power.RUNNING if host == "a" else None
        finish_task(
            cloud, replace(server, host=server.addressee), power=powers.get(server.task, stays)
        )


def guest_is(cloud, server, host, flavor):
    """Its only one."""
    for guests in cloud.agents.guests.values():
        guests.pop(server.id, None)
    build_guest(
        cloud, replace(server, host=host, spec=replace(server.spec, flavor=flavor), generation=0)
    )


def restored(cloud, server, host, flavor):
    restore_backup(cloud)
    guest_is(cloud, server, host, flavor)
    report_guests(cloud)
    actions = [action for action in repair_actions(cloud) if action != "end-hold"]
    found = get_server(cloud, server)
    assert (found.host, found.spec.flavor, found.state) == (host, flavor, "active")
    held = cloud.read(claims.of_servers, [server.id])
    assert [(claim.host, claim.amounts) for claim in held] == [(host, flavor.amounts)]
    assert quota_usage(cloud).cores == flavor.vcpus
    return actions


@pytest.mark.parametrize("host", "ab")
def test_a_resize_after_the_backup_is_found_again(cloud, host):
    server = boot(cloud, "a")
    back_up(cloud)
    assert "record-resize" in restored(cloud, server, host, WIDE)


@pytest.mark.parametrize("auto", [True, False])
@pytest.mark.parametrize("host", "ab")
def test_the_disk_config_follows_the_flavor_and_no_other_label_does(cloud, host, auto):
    server = boot(cloud, "a")
    stored = replace(server, labels=Labels(auto_disk_config=not auto, description="kept"))
    cloud.ledger.write(lambda tx: server_labels.save_labels(tx, stored))
    back_up(cloud)
    restored(cloud, replace(server, labels=Labels(auto_disk_config=auto)), host, WIDE)
    assert get_server(cloud, server).labels == Labels(auto_disk_config=auto, description="kept")


@pytest.mark.parametrize("task", [Task.PREPARING, Task.SENDING, Task.ARRIVING])
@pytest.mark.parametrize(
    ("host", "arrived"), [("a", True), ("a", False), ("b", True), ("b", False)]
)
def test_a_move_under_way_is_not_taken_up_again(cloud, task, host, arrived):
    server = boot(cloud, "a")
    resize(cloud, server, host, task)
    back_up(cloud)
    restored(cloud, server, *((host, WIDE) if arrived else ("a", server.spec.flavor)))
    assert [move.status for move in cloud.read(moves.of_server, server.id)] == ["error"]
    assert cloud.driven == []


@pytest.mark.parametrize(
    ("host", "status"), [("a", "reverted"), ("b", "confirmed"), ("c", "error")]
)
def test_a_decision_after_the_backup_is_found_again(cloud, host, status):
    server = boot(cloud, "a")
    resize(cloud, server, "b", None)
    back_up(cloud)
    flavor = server.spec.flavor if host == "a" else WIDE
    assert restored(cloud, server, host, flavor)[0] == "end-move"
    assert [move.status for move in cloud.read(moves.of_server, server.id)] == [status]


def restored_before_its_confirm(cloud):
    server = boot(cloud, "a")
    resize(cloud, server, "b", None)
    power_off(cloud, server)
    build_guest(cloud, replace(get_server(cloud, server), generation=0))
    back_up(cloud)
    restore_backup(cloud)
    report_guests(cloud)
    return server


def test_a_move_that_still_awaits_its_confirm_is_left_to_its_owner(cloud):
    server = restored_before_its_confirm(cloud)
    wrong = schema.quota_usage.update().filter_by(resource="cores").values(amount=9)
    cloud.ledger.write(lambda tx: tx.execute(wrong))

    assert set(repair_actions(cloud)) == {"end-hold", "recount-quota"}
    assert (get_server(cloud, server).state, quota_usage(cloud).cores) == ("resized", 2)
    cloud.operations.moves.confirm(MEMBER, server.id)


def test_no_window_confirms_a_move_that_a_restore_found_waiting(cloud):
    """It may have been confirmed since, and moved back. Its source then has the newer copy."""
    server = restored_before_its_confirm(cloud)
    conf = cloud.conf_with(DEFAULT={"resize_confirm_window": 10})
    window = ConfirmWindow(conf, cloud.ledger, cloud.operations.transitions, cloud.dispatcher)
    window.confirm_overdue()
    assert get_server(cloud, server).task is None
    assert set(repair_actions(cloud)) == {"end-hold"}
    window.confirm_overdue()
    assert (get_server(cloud, server).task, audit(cloud.ledger, conf, 1).violations) == (None, [])


@pytest.mark.parametrize(("vcpus", "status"), [(1, "reverted"), (3, "error")])
def test_a_resize_in_place_follows_a_guest_that_has_another_flavor_by_now(cloud, vcpus, status):
    server = boot(cloud, "a")
    resize(cloud, server, "a", None)
    back_up(cloud)
    flavor = server.spec.flavor if vcpus == 1 else values.flavor(vcpus, 2048)
    assert restored(cloud, server, "a", flavor) == ["end-move", "record-resize"]
    assert [move.status for move in cloud.read(moves.of_server, server.id)] == [status]


def test_a_resize_in_place_whose_guest_has_the_new_flavor_still_waits(cloud):
    server = boot(cloud, "a")
    resize(cloud, server, "a", None)
    back_up(cloud)
    restore_backup(cloud)
    guest_is(cloud, server, "a", WIDE)
    report_guests(cloud)
    assert set(repair_actions(cloud)) == {"end-hold"}
    assert get_server(cloud, server).state == "resized"


def half_resized(cloud):
    server = boot(cloud, "a")
    resize(cloud, server, "a", Task.ARRIVING)
    for forced in (True, False):
        cloud.operations.hosts.set_forced_down("a", forced)
    assert get_server(cloud, server).unrestored
    return server


@pytest.mark.parametrize(("host", "grown"), [("a", True), ("b", True), ("b", False)])
def test_a_half_resized_server_follows_a_guest_that_it_cannot_take_back(cloud, host, grown):
    server = half_resized(cloud)
    back_up(cloud)
    restored(cloud, server, host, WIDE if grown else server.spec.flavor)
    assert get_server(cloud, server).fault is None
    cloud.operations.servers.act(MEMBER, server.id, Operation.HARD_REBOOT)
    rebooted = get_server(cloud, server)
    assert (rebooted.task, rebooted.addressee) == (Task.HARD_REBOOTING, host)


def test_an_error_with_a_later_cause_outlasts_that(cloud):
    server = half_resized(cloud)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), status=ResultStatus.FAILED, power=Power.OFF)
    fault = get_server(cloud, server).fault
    back_up(cloud)
    restore_backup(cloud)
    guest_is(cloud, server, "a", WIDE)
    report_guests(cloud)
    assert "record-resize" in repair_actions(cloud)
    found = get_server(cloud, server)
    assert (found.state, found.fault, found.unrestored) == ("error", fault, None)


def test_a_host_stays_on_hold_while_a_guest_has_outgrown_its_room(cloud):
    server = boot(cloud, "a")
    cloud.agents.inventories["a"] = values.inventory(memory_mb=WIDE.memory_mb - 1)
    back_up(cloud)
    restore_backup(cloud)
    guest_is(cloud, server, "a", WIDE)
    report_guests(cloud)
    advice = advice_after_repair(cloud)["host-on-hold"]
    assert advice.startswith(f"Server {server.id} was resized. The guest needs 2048 MiB")

    guest_is(cloud, server, "a", server.spec.flavor)
    assert repair_actions(cloud) == ["end-hold"]


def test_a_drain_is_not_taken_up_again(cloud):
    boot(cloud, "a")
    cloud.dispatcher.scheduler.propose = build.placer(cloud.ledger).plan_service().propose
    plan = cloud.operations.plans.drain(MEMBER, "a", dry_run=False)
    back_up(cloud)
    restore_backup(cloud)
    assert cloud.operations.plans.get(plan.id).state == "cancelled"
