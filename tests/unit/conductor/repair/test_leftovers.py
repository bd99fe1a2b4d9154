"""The guests that a returning host must remove, across a restore."""

from functools import partial

import pytest
from msgspec.structs import replace

from hostler.ledger.servers import leftovers
from hostler.model.guests import Operation, Power, PowerReport
from hostler.model.moves import MoveKind, MoveRequest
from tests.support import values
from tests.support.manual import MEMBER, finish_task, get_server
from tests.unit.conductor.repair.steps import (
    advice_after_repair,
    back_up,
    boot,
    build_guest,
    repair_actions,
    report_guests,
    restore_backup,
)
from tests.unit.scheduler import build


@pytest.fixture
def server(cloud):
    """On a, which shares its storage with b, and has been forced down."""
    cloud.agents.inventories = dict.fromkeys("ab", values.inventory(storage="nfs"))
    report_guests(cloud)
    server = boot(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", True)
    return server


def evacuate(cloud, server, midway=lambda: None):
    cloud.operations.moves.begin(MEMBER, server.id, MoveRequest(kind=MoveKind.EVACUATION, host="b"))
    build.placer(cloud.ledger, cloud.conf).place([[server.id]])
    finish_task(cloud, replace(get_server(cloud, server), host="b"), power=None)
    midway()
    build_guest(cloud, replace(get_server(cloud, server), host="b"))
    assert get_server(cloud, server).host == "b"


def returns(cloud, server, generation):
    """What a is told to remove, when it registers with that guest."""
    power_report = PowerReport(server.id, Power.RUNNING, generation)
    registration = values.registration(
        "a", "agent-a", cloud.agents.inventories["a"], (power_report,)
    )
    return [
        (c.server_id, c.operation, c.generation)
        for c in cloud.endpoint.register(registration).destroy
    ]


def test_a_host_that_returns_after_a_restore_removes_its_evacuated_guest(cloud, server):
    evacuate(cloud, server)
    [owed] = cloud.read(leftovers.on_hosts, ["a"])
    back_up(cloud)
    restore_backup(cloud)
    report_guests(cloud, "b", "c")
    assert returns(cloud, server, server.generation) == [
        (server.id, Operation.DISCARD, owed.generation)
    ]
    del cloud.agents.guests["a"][server.id]
    finish_task(cloud, owed, power=None)
    assert (set(repair_actions(cloud)), get_server(cloud, server).host) == ({"end-hold"}, "b")


@pytest.mark.parametrize("journal_is_kept", [True, False])
def test_a_server_that_has_since_moved_back_keeps_its_guest(cloud, server, journal_is_kept):
    evacuate(cloud, server)
    back_up(cloud)
    back = get_server(cloud, server).generation + 5
    cloud.agents.guests["a"][server.id] = replace(
        cloud.agents.guests["b"].pop(server.id), generation=back
    )
    restore_backup(cloud)
    report_guests(cloud, "b", "c")
    cloud.operations.hosts.set_forced_down("a", False)
    told = returns(cloud, server, back if journal_is_kept else 0)
    assert all(generation < back for *_, generation in told)  # so the agent ignores it
    assert bool(told) != journal_is_kept
    assert "adopt-guest" in repair_actions(cloud)
    assert (get_server(cloud, server).host, cloud.read(leftovers.on_hosts, ["a"])) == ("a", [])


@pytest.mark.parametrize("backed_up", ["before", "midway"])
def test_an_evacuation_that_the_backup_did_not_see_end_is_found_again(cloud, server, backed_up):
    back_up(cloud)
    evacuate(cloud, server, partial(back_up, cloud) if backed_up == "midway" else lambda: None)
    restore_backup(cloud)
    report_guests(cloud, "b", "c")
    assert "mark-evacuated" in repair_actions(cloud)
    assert get_server(cloud, server).host == "b"
    [(_, operation, generation)] = returns(cloud, server, server.generation)
    assert (operation, generation > server.generation) == (Operation.DISCARD, True)


def test_of_two_guests_with_their_own_disks_neither_is_removed(cloud, server):
    back_up(cloud)
    evacuate(cloud, server)
    restore_backup(cloud)
    cloud.agents.inventories["b"] = values.inventory()
    report_guests(cloud, "b", "c")
    assert "Only you can tell" in advice_after_repair(cloud)["guest-duplicated"]
    assert returns(cloud, server, server.generation) == []
