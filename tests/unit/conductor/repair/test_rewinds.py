"""A ledger that has gone back in time with no word to its services."""

import sqlite3
from contextlib import closing, contextmanager
from unittest import mock

import pytest
from msgspec.structs import replace

from conductor.api.framework import faults
from conductor.repair.run import AutomaticRepair
from hostler.ledger import change_log, hosts, purge, servers
from hostler.ledger.backup import restore, signatures
from hostler.ledger.hosts import processes
from hostler.ledger.ledger import Ledger
from hostler.ledger.schema import counter
from hostler.ledger.servers import events
from hostler.model.errors import Unavailable
from hostler.model.guests import (
    Operation,
    Power,
    PowerReport,
    ResultStatus,
    SeenCommand,
    ServerCommand,
    ServerResult,
)
from hostler.model.ids import time_ordered_id
from hostler.model.recovery import Recovery
from hostler.model.servers import State, Task
from tests.support.conductors import MEMBER
from tests.support.rewinding import forget_commits
from tests.unit.conductor.repair.world import LAN


@pytest.fixture(autouse=True)
def _history_began_earlier(ledger):
    ledger.write(lambda tx: tx.execute(counter.update().values(began_at=0)))


@contextmanager
def lost(world, restart=False):
    """What is committed in the block never reaches the standby, which is then promoted."""
    path = world.ledger.database.path
    with closing(sqlite3.connect(path)) as primary, closing(sqlite3.connect(":memory:")) as standby:
        primary.backup(standby)
        yield
        standby.backup(primary)
    world.now += 5
    if restart:
        forget_commits(world.ledger)


def signature(world, server, verb):
    order = {"verb": verb, "request_id": server.request_id, "generation": server.generation}
    command = ServerCommand(host=server.host, server_id=server.id, **order)
    return signatures.sign(world.ledger.signing_key, command)


def beat(world, server, verb, host=None):
    server = replace(server, host=host or server.host)
    seen = SeenCommand(server.host, server.id, server.generation, signature(world, server, verb))
    return world.endpoint.heartbeat(f"agent-{seen.host}", "", [seen])


def stop(world, server, request_id="req-stop"):
    world.operations.servers.act(replace(MEMBER, request_id=request_id), server.id, Operation.STOP)
    world.power_off(server)
    world.finish(world.server(server), power=Power.OFF)
    return world.server(server)


def repair_by_itself(world):
    repairs = AutomaticRepair(world.ledger, lambda by: world.operations.repair(by, world.audit))
    repairs.run_if_due()


def test_no_mac_or_address_of_a_lost_server_is_given_again(world):
    kept = world.boot("a")
    with lost(world):
        missed = world.boot("b")
    with pytest.raises(Unavailable, match="lost its last writes"):
        world.create(networks=(LAN,))
    world.report("a", "b")
    repair_by_itself(world)
    assert world.ledger.recovery is Recovery.REWOUND  # c may have such guests too
    world.report("c")
    repair_by_itself(world)

    assert (world.codes(), world.server(missed).state) == (set(), State.ACTIVE)
    nics = [server.nics[0] for server in (kept, missed, world.boot("c"))]
    assert len({nic.mac for nic in nics}) == len({nic.addresses for nic in nics}) == 3


def test_no_mac_is_given_again_even_before_anyone_has_noticed(world):
    world.boot("a")
    with lost(world, restart=True):
        missed = world.create(networks=(LAN,), min_count=3, max_count=3)
    [later] = world.create(networks=(LAN,))
    assert world.ledger.recovery is None
    assert later.nics[0].mac not in {server.nics[0].mac for server in missed}


@pytest.mark.parametrize("others_wrote", [1, 3])
def test_a_process_notices_although_others_have_used_its_revisions_again(
    world, ledger_url, others_wrote
):
    with lost(world):
        world.ledger.write(lambda tx: hosts.set_disabled(tx, "a", True))
        seen = world.read(change_log.revision)
    with closing(Ledger(ledger_url, lambda: world.now)) as other:
        for _ in range(others_wrote):
            other.write(lambda tx: hosts.set_disabled(tx, "b", True))
        assert other.recovery is None
    assert world.ledger.write(lambda tx: tx.recovery) is Recovery.REWOUND
    assert (
        world.read(change_log.since, seen, world.read(change_log.revision)) is None
    )  # views are read anew


def test_it_is_made_safe_once_however_many_notice(world, ledger_url):
    with closing(Ledger(ledger_url, lambda: world.now)) as other:
        with lost(world):
            other.write(lambda tx: hosts.set_disabled(tx, "a", True))
            server = world.boot("b")
        world.report()
        world.now += 1
        other.write(lambda _: None)
        assert not beat(world, server, Operation.SPAWN).register_again
        assert world.host("b").heard


@pytest.mark.parametrize("told_by", ["heartbeat", "registration", "outcome"])
def test_a_delete_goes_on_past_the_generations_that_were_lost(world, told_by):
    server = world.boot("a")
    with lost(world, restart=True):
        ahead = stop(world, server)
        if told_by != "outcome":
            world.operations.servers.act(MEMBER, server.id, Operation.HARD_REBOOT)
            ahead = world.server(server)
    world.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    assert world.server(server).generation <= ahead.generation
    if told_by == "heartbeat":
        assert beat(world, ahead, Operation.HARD_REBOOT).register_again
    elif told_by == "registration":
        signed = signature(world, ahead, Operation.HARD_REBOOT)
        world.register("a", PowerReport(server.id, Power.RUNNING, ahead.generation, (), signed))
    else:
        recorded = {"result": ResultStatus.DONE, "power": Power.OFF, "request_id": "req-stop"}
        recorded["signature"] = signature(world, ahead, Operation.STOP)
        world.endpoint.report_result(
            ServerResult(host="a", server_id=server.id, generation=2, **recorded)
        )
    deleting = world.server(server)
    assert (deleting.task, world.ledger.recovery) == (Task.DELETING, Recovery.REWOUND)
    assert deleting.generation > ahead.generation


@pytest.mark.parametrize("verb", [Operation.SPAWN, Operation.DESTROY])
def test_an_agent_tells_of_a_lost_create_or_delete(world, verb):
    server = world.boot("a")
    with lost(world, restart=True):
        if verb is Operation.SPAWN:
            server = world.boot("a")
        else:
            world.delete(server)
        command = world.server(server)
    beat(world, command, verb, "a")
    world.report()
    repair_by_itself(world)
    assert world.server(server).state is (
        State.ACTIVE if verb is Operation.SPAWN else State.DELETED
    )
    assert world.codes() == set()


def test_a_step_that_may_have_been_done_is_not_sent_again_and_its_owner_is_told(world):
    server = world.boot("a")
    world.operations.servers.act(MEMBER, server.id, Operation.REBUILD)
    with lost(world):
        world.boot("b")
    world.report()
    assert world.server(server).task is None
    assert "lost its last writes" in world.read(events.of_server, server.id)[-1].failure


def test_a_host_that_was_down_before_is_not_waited_for(world):
    world.ledger.write(lambda tx: hosts.mark_unheard(tx, ["agent-c"]))
    with lost(world):
        world.boot("a")
    world.report("a", "b")
    repair_by_itself(world)
    assert (world.ledger.recovery, world.host("a").disabled) == (None, False)


def test_what_an_intact_ledger_lacks_raises_no_alarm(world):
    world.delete(purged := world.boot("b"))
    world.ledger.write(lambda tx: purge.DELETED_SERVERS.delete(tx, tx.now + 1, [purged.id]))
    assert world.read(servers.get_many, [purged.id]) == {}
    beat(world, purged, Operation.SPAWN)
    with lost(world):
        world.ledger.write(lambda tx: processes.give_up_on(tx, ["agent-b"]))  # no revision
    assert world.ledger.write(lambda tx: tx.recovery) is None


def test_a_user_is_told_why_a_create_is_refused(world):
    with lost(world):
        world.boot("a")
    with pytest.raises(Unavailable) as refusal:
        world.create()
    answer = faults.to_http(refusal.value, "req-1")
    assert (answer.status, "is being repaired" in str(answer)) == (503, True)


@pytest.mark.parametrize("told_by", ["heartbeat", "registration", "outcome"])
def test_a_command_that_a_host_makes_up_puts_nothing_on_hold(world, told_by):
    server = world.boot("a")
    world.operations.servers.act(MEMBER, server.id, Operation.STOP)
    genuine = signature(world, world.server(server), Operation.STOP)
    if told_by == "heartbeat":
        world.endpoint.heartbeat("agent-a", "", [SeenCommand("a", server.id, 9, genuine)])
    elif told_by == "registration":
        world.register("a", PowerReport(server.id, Power.RUNNING, 9, (), genuine))
    else:
        made_up = {"result": ResultStatus.DONE, "power": Power.OFF, "request_id": "req-made-up"}
        made_up["signature"] = genuine
        world.endpoint.report_result(
            ServerResult(host="a", server_id=server.id, generation=2, **made_up)
        )
    assert (world.ledger.recovery, world.host("b").disabled) == (None, False)


def test_a_guest_from_another_cloud_raises_no_alarm(world):
    foreign = PowerReport(time_ordered_id(world.now - 1, 1), Power.RUNNING, 1)
    for _ in range(2):
        world.register("newcomer", foreign)
    assert (world.ledger.recovery, world.host("a").disabled) == (None, False)


def test_a_later_command_for_a_server_that_a_backup_has_as_deleted_raises_no_alarm(world):
    world.delete(server := world.boot("a"))
    world.back_up()
    world.restore()
    world.report()
    world.mended()
    beat(world, replace(server, generation=9), Operation.STOP)  # from the ledger that was replaced
    assert world.ledger.recovery is None


def test_creates_go_on_although_the_repair_that_ended_the_holds_was_cut_short(world):
    with lost(world):
        world.boot("a")
    world.report("a", "b")
    world.operations.hosts.set_forced_down("c", True)
    outage = mock.patch.object(restore, "end_recovery", side_effect=Unavailable("Gone."))
    with outage, pytest.raises(Unavailable):
        world.repair()
    repair_by_itself(world)
    assert world.create(networks=(LAN,))
