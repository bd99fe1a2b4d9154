"""Backups that were taken before or during a move."""

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, flavors, moves, schema
from hostler.ledger import servers as server_labels
from hostler.model.guests import Operation, Power, ResultStatus
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.servers import Labels, Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.scheduler import build

WIDE = values.flavor(2, 2048)


def resize(world, server, host, until):
    """Takes the ledger as far as this task. The hosts' guests are the test's to set."""
    world.ledger.write(lambda tx: flavors.add(tx, WIDE))
    wish = MoveRequest(kind=MoveKind.RESIZE, flavor_id=WIDE.id, host=host)
    world.operations.moves.begin(MEMBER, server.id, wish)
    world.conf.set_override("allow_resize_to_same_host", True)
    build.placer(world.ledger, world.conf).place([[server.id]])
    powers = {Task.SENDING: Power.OFF, Task.ARRIVING: Power.RUNNING}
    while (server := world.server(server)).task is not until:
        stays = Power.RUNNING if host == "a" else None
        world.finish(replace(server, host=server.addressee), power=powers.get(server.task, stays))


def guest_is(world, server, host, flavor):
    """Its only one."""
    for guests in world.has.values():
        guests.pop(server.id, None)
    world.build(replace(server, host=host, spec=replace(server.spec, flavor=flavor), generation=0))


def restored(world, server, host, flavor):
    world.restore()
    guest_is(world, server, host, flavor)
    world.report()
    actions = [action for action in world.mended() if action != "end-hold"]
    found = world.server(server)
    assert (found.host, found.spec.flavor, found.state) == (host, flavor, "active")
    held = world.read(claims.of_servers, [server.id])
    assert [(claim.host, claim.amounts) for claim in held] == [(host, flavor.amounts)]
    assert world.usage().cores == flavor.vcpus
    return actions


@pytest.mark.parametrize("host", "ab")
def test_a_resize_after_the_backup_is_found_again(world, host):
    server = world.boot("a")
    world.back_up()
    assert "record-resize" in restored(world, server, host, WIDE)


@pytest.mark.parametrize("auto", [True, False])
@pytest.mark.parametrize("host", "ab")
def test_the_disk_config_follows_the_flavor_and_no_other_label_does(world, host, auto):
    server = world.boot("a")
    stored = replace(server, labels=Labels(auto_disk_config=not auto, description="kept"))
    world.ledger.write(lambda tx: server_labels.save_labels(tx, stored))
    world.back_up()
    restored(world, replace(server, labels=Labels(auto_disk_config=auto)), host, WIDE)
    assert world.server(server).labels == Labels(auto_disk_config=auto, description="kept")


@pytest.mark.parametrize("task", [Task.PREPARING, Task.SENDING, Task.ARRIVING])
@pytest.mark.parametrize(
    ("host", "arrived"), [("a", True), ("a", False), ("b", True), ("b", False)]
)
def test_a_move_under_way_is_not_taken_up_again(world, task, host, arrived):
    server = world.boot("a")
    resize(world, server, host, task)
    world.back_up()
    restored(world, server, *((host, WIDE) if arrived else ("a", server.spec.flavor)))
    assert [move.status for move in world.read(moves.of_server, server.id)] == ["error"]
    assert world.driven == []


@pytest.mark.parametrize(
    ("host", "status"), [("a", "reverted"), ("b", "confirmed"), ("c", "error")]
)
def test_a_decision_after_the_backup_is_found_again(world, host, status):
    server = world.boot("a")
    resize(world, server, "b", None)
    world.back_up()
    flavor = server.spec.flavor if host == "a" else WIDE
    assert restored(world, server, host, flavor)[0] == "end-move"
    assert [move.status for move in world.read(moves.of_server, server.id)] == [status]


def test_a_move_that_still_awaits_its_confirm_is_left_to_its_owner(world):
    server = world.boot("a")
    resize(world, server, "b", None)
    world.power_off(server)
    world.build(replace(world.server(server), generation=0))
    world.back_up()
    world.restore()
    world.report()
    wrong = schema.quota_usage.update().filter_by(resource="cores").values(amount=9)
    world.ledger.write(lambda tx: tx.execute(wrong))

    assert set(world.mended()) == {"end-hold", "recount-quota"}
    assert (world.server(server).state, world.usage().cores) == ("resized", 2)
    world.operations.moves.confirm(MEMBER, server.id)


def half_resized(world):
    server = world.boot("a")
    resize(world, server, "a", Task.ARRIVING)
    for forced in (True, False):
        world.operations.hosts.set_forced_down("a", forced)
    assert world.server(server).unrestored
    return server


@pytest.mark.parametrize(("host", "grown"), [("a", True), ("b", True), ("b", False)])
def test_a_half_resized_server_follows_a_guest_that_it_cannot_take_back(world, host, grown):
    server = half_resized(world)
    world.back_up()
    restored(world, server, host, WIDE if grown else server.spec.flavor)
    assert world.server(server).fault is None
    world.operations.servers.act(MEMBER, server.id, Operation.HARD_REBOOT)
    rebooted = world.server(server)
    assert (rebooted.task, rebooted.addressee) == (Task.HARD_REBOOTING, host)


def test_an_error_with_a_later_cause_outlasts_that(world):
    server = half_resized(world)
    world.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    world.finish(world.server(server), status=ResultStatus.FAILED, power=Power.OFF)
    fault = world.server(server).fault
    world.back_up()
    world.restore()
    guest_is(world, server, "a", WIDE)
    world.report()
    assert "record-resize" in world.mended()
    found = world.server(server)
    assert (found.state, found.fault, found.unrestored) == ("error", fault, None)


def test_a_host_stays_on_hold_while_a_guest_has_outgrown_its_room(world):
    server = world.boot("a")
    world.inventories["a"] = values.inventory(memory_mb=WIDE.memory_mb - 1)
    world.back_up()
    world.restore()
    guest_is(world, server, "a", WIDE)
    world.report()
    advice = world.advice()["host-on-hold"]
    assert advice.startswith(f"Server {server.id} was resized. The guest needs 2048 MiB")

    guest_is(world, server, "a", server.spec.flavor)
    assert world.mended() == ["end-hold"]


def test_a_drain_is_not_taken_up_again(world):
    world.boot("a")
    world.propose = build.placer(world.ledger).plan_service().propose
    plan = world.operations.plans.drain(MEMBER, "a", dry_run=False)
    world.back_up()
    world.restore()
    assert world.operations.plans.get(plan.id).state == "cancelled"
