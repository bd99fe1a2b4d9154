"""The guests that a returning host must remove, across a restore."""

import pytest
from msgspec.structs import replace

from hostler.ledger.servers import leftovers
from hostler.model.guests import Operation, Power, PowerReport
from hostler.model.moves import MoveKind, MoveRequest
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.scheduler import build


@pytest.fixture
def server(world):
    """On a, which shares its storage with b, and has been forced down."""
    world.inventories = dict.fromkeys("ab", values.inventory(storage="nfs"))
    world.report()
    server = world.boot("a")
    world.operations.hosts.set_forced_down("a", True)
    return server


def evacuate(world, server, midway=lambda: None):
    world.operations.moves.begin(MEMBER, server.id, MoveRequest(kind=MoveKind.EVACUATION, host="b"))
    build.placer(world.ledger, world.conf).place([[server.id]])
    world.finish(replace(world.server(server), host="b"), power=None)
    midway()
    world.build(replace(world.server(server), host="b"))
    assert world.server(server).host == "b"


def returns(world, server, generation):
    """What a is told to remove, when it registers with that guest."""
    sighting = PowerReport(server.id, Power.RUNNING, generation)
    registration = values.registration("a", "agent-a", world.inventories["a"], (sighting,))
    return [
        (c.server_id, c.operation, c.generation)
        for c in world.endpoint.register(registration).destroy
    ]


def test_a_host_that_returns_after_a_restore_removes_its_evacuated_guest(world, server):
    evacuate(world, server)
    [owed] = world.read(leftovers.on_hosts, ["a"])
    world.back_up()
    world.restore()
    world.report("b", "c")
    assert returns(world, server, server.generation) == [
        (server.id, Operation.DISCARD, owed.generation)
    ]
    del world.has["a"][server.id]
    world.finish(owed, power=None)
    assert (set(world.mended()), world.server(server).host) == ({"end-hold"}, "b")


@pytest.mark.parametrize("journal_is_kept", [True, False])
def test_a_server_that_has_since_moved_back_keeps_its_guest(world, server, journal_is_kept):
    evacuate(world, server)
    world.back_up()
    back = world.server(server).generation + 5
    world.has["a"][server.id] = replace(world.has["b"].pop(server.id), generation=back)
    world.restore()
    world.report("b", "c")
    world.operations.hosts.set_forced_down("a", False)
    told = returns(world, server, back if journal_is_kept else 0)
    assert all(generation < back for *_, generation in told)  # so the agent ignores it
    assert bool(told) != journal_is_kept
    assert "adopt-guest" in world.mended()
    assert (world.server(server).host, world.read(leftovers.on_hosts, ["a"])) == ("a", [])


@pytest.mark.parametrize("backed_up", ["before", "midway"])
def test_an_evacuation_that_the_backup_did_not_see_end_is_found_again(world, server, backed_up):
    world.back_up()
    evacuate(world, server, world.back_up if backed_up == "midway" else lambda: None)
    world.restore()
    world.report("b", "c")
    assert "mark-evacuated" in world.mended()
    assert world.server(server).host == "b"
    [(_, verb, generation)] = returns(world, server, server.generation)
    assert (verb, generation > server.generation) == (Operation.DISCARD, True)


def test_of_two_guests_with_their_own_disks_neither_is_removed(world, server):
    world.back_up()
    evacuate(world, server)
    world.restore()
    world.inventories["b"] = values.inventory()
    world.report("b", "c")
    assert "Only you can tell" in world.advice()["guest-duplicated"]
    assert returns(world, server, server.generation) == []
