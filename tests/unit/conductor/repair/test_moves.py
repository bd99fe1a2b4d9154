"""Backups that were taken before or during a move."""

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, flavors, moves, schema
from hostler.model.guests import Power
from hostler.model.moves import MoveKind, Wish
from hostler.model.servers import Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.scheduler import build

WIDE = values.flavor(2, 2048)


def resize(world, server, host, until):
    """Takes the ledger as far as this task. The hosts' guests are the test's to set."""
    world.ledger.write(lambda tx: flavors.add(tx, WIDE))
    wish = Wish(kind=MoveKind.RESIZE, flavor_id=WIDE.id, host=host)
    world.workflows.moves.begin(MEMBER, server.id, wish)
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
    world.ledger.write(lambda tx: tx.execute(schema.quota_usage.update().values(cores=9)))

    assert set(world.mended()) == {"end-hold", "recount-quota"}
    assert (world.server(server).state, world.usage().cores) == ("resized", 2)
    world.workflows.moves.confirm(MEMBER, server.id)


def test_a_drain_is_not_taken_up_again(world):
    world.boot("a")
    world.propose = build.placer(world.ledger).surveyor().propose
    plan = world.workflows.plans.drain(MEMBER, "a", dry_run=False)
    world.back_up()
    world.restore()
    assert world.workflows.plans.get(plan.id).state == "cancelled"
