"""A ledger that has gone back in time with no word to its services."""

import sqlite3
from contextlib import closing, contextmanager
from unittest import mock

import pytest
from msgspec.structs import replace

from conductor.api.framework import faults
from conductor.repair.run import AutomaticRepair
from hostler.ledger import change_log, hosts, purge, servers
from hostler.ledger.backup import restore, rewinds
from hostler.ledger.hosts import processes
from hostler.ledger.ledger import Ledger
from hostler.ledger.schema import counter
from hostler.ledger.servers import events
from hostler.model.errors import Unavailable
from hostler.model.guests import (
    Operation,
    Power,
    PowerReport,
    SeenCommand,
    ServerCommand,
    ServerResult,
)
from hostler.model.ids import time_ordered_id
from hostler.model.recovery import Recovery
from hostler.model.servers import State, Task
from hostler.model.tasks import ResultStatus
from tests.support.manual import (
    MEMBER,
    create_servers,
    finish_task,
    forget_commits,
    get_host,
    get_server,
    register_host,
)
from tests.unit.conductor.repair.steps import (
    LAN,
    audit_codes,
    back_up,
    boot,
    delete_server,
    power_off,
    repair_actions,
    report_guests,
    restore_backup,
    run_repair,
)


@pytest.fixture(autouse=True)
def _history_began_earlier(ledger):
    ledger.write(lambda tx: tx.execute(counter.update().values(began_at=0)))


@contextmanager
def lost(cloud, restart=False):
    """What is committed in the block never reaches the standby, which is then promoted."""
    path = cloud.ledger.database.path
    with closing(sqlite3.connect(path)) as primary, closing(sqlite3.connect(":memory:")) as standby:
        primary.backup(standby)
        yield
        standby.backup(primary)
    cloud.now += 5
    if restart:
        forget_commits(cloud.ledger)


def signature(cloud, server, operation):
    create_request = {
        "operation": operation,
        "request_id": server.request_id,
        "generation": server.generation,
    }
    command = ServerCommand(host=server.host, server_id=server.id, **create_request)
    return rewinds.sign(cloud.ledger.signing_key, command)


def beat(cloud, server, operation, host=None):
    server = replace(server, host=host or server.host)
    seen = SeenCommand(
        server.host, server.id, server.generation, signature(cloud, server, operation)
    )
    return cloud.endpoint.heartbeat(f"agent-{seen.host}", "", [seen])


def stop(cloud, server, request_id="req-stop"):
    cloud.operations.servers.act(replace(MEMBER, request_id=request_id), server.id, Operation.STOP)
    power_off(cloud, server)
    finish_task(cloud, get_server(cloud, server), power=Power.OFF)
    return get_server(cloud, server)


def repair_by_itself(cloud):
    repairs = AutomaticRepair(cloud.ledger, cloud.operations.repair)
    repairs.run_if_due()


def test_no_mac_or_address_of_a_lost_server_is_given_again(cloud):
    kept = boot(cloud, "a")
    with lost(cloud):
        missed = boot(cloud, "b")
    with pytest.raises(Unavailable, match="lost its last writes"):
        create_servers(cloud, networks=(LAN,))
    report_guests(cloud, "a", "b")
    repair_by_itself(cloud)
    assert cloud.ledger.recovery is Recovery.REWOUND  # c may have such guests too
    report_guests(cloud, "c")
    repair_by_itself(cloud)

    assert (audit_codes(cloud), get_server(cloud, missed).state) == (set(), State.ACTIVE)
    nics = [server.nics[0] for server in (kept, missed, boot(cloud, "c"))]
    assert len({nic.mac for nic in nics}) == len({nic.addresses for nic in nics}) == 3


def test_no_mac_is_given_again_even_before_anyone_has_noticed(cloud):
    boot(cloud, "a")
    with lost(cloud, restart=True):
        missed = create_servers(cloud, networks=(LAN,), min_count=3, max_count=3)
    [later] = create_servers(cloud, networks=(LAN,))
    assert cloud.ledger.recovery is None
    assert later.nics[0].mac not in {server.nics[0].mac for server in missed}


@pytest.mark.parametrize("others_wrote", [1, 3])
def test_a_process_notices_although_others_have_used_its_revisions_again(
    cloud, ledger_url, others_wrote
):
    with lost(cloud):
        cloud.ledger.write(lambda tx: hosts.set_disabled(tx, "a", True))
        seen = cloud.read(change_log.revision)
    with closing(Ledger(ledger_url, lambda: cloud.now)) as other:
        for _ in range(others_wrote):
            other.write(lambda tx: hosts.set_disabled(tx, "b", True))
        assert other.recovery is None
    assert cloud.ledger.write(lambda tx: tx.recovery) is Recovery.REWOUND
    assert (
        cloud.read(change_log.since, seen, cloud.read(change_log.revision)) is None
    )  # views are read anew


def test_it_is_made_safe_once_however_many_notice(cloud, ledger_url):
    with closing(Ledger(ledger_url, lambda: cloud.now)) as other:
        with lost(cloud):
            other.write(lambda tx: hosts.set_disabled(tx, "a", True))
            server = boot(cloud, "b")
        report_guests(cloud)
        cloud.now += 1
        other.write(lambda _: None)
        assert not beat(cloud, server, Operation.SPAWN).register_again
        assert get_host(cloud, "b").heard


@pytest.mark.parametrize("told_by", ["heartbeat", "registration", "result"])
def test_a_delete_goes_on_past_the_generations_that_were_lost(cloud, told_by):
    server = boot(cloud, "a")
    with lost(cloud, restart=True):
        ahead = stop(cloud, server)
        if told_by != "result":
            cloud.operations.servers.act(MEMBER, server.id, Operation.HARD_REBOOT)
            ahead = get_server(cloud, server)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    assert get_server(cloud, server).generation <= ahead.generation
    if told_by == "heartbeat":
        assert beat(cloud, ahead, Operation.HARD_REBOOT).register_again
    elif told_by == "registration":
        signed = signature(cloud, ahead, Operation.HARD_REBOOT)
        register_host(
            cloud, "a", PowerReport(server.id, Power.RUNNING, ahead.generation, (), signed)
        )
    else:
        recorded = {"status": ResultStatus.DONE, "power": Power.OFF, "request_id": "req-stop"}
        recorded["signature"] = signature(cloud, ahead, Operation.STOP)
        cloud.endpoint.report_result(
            ServerResult(host="a", server_id=server.id, generation=2, **recorded)
        )
    deleting = get_server(cloud, server)
    assert (deleting.task, cloud.ledger.recovery) == (Task.DELETING, Recovery.REWOUND)
    assert deleting.generation > ahead.generation


@pytest.mark.parametrize("operation", [Operation.SPAWN, Operation.DESTROY])
def test_an_agent_tells_of_a_lost_create_or_delete(cloud, operation):
    server = boot(cloud, "a")
    with lost(cloud, restart=True):
        if operation is Operation.SPAWN:
            server = boot(cloud, "a")
        else:
            delete_server(cloud, server)
        command = get_server(cloud, server)
    beat(cloud, command, operation, "a")
    report_guests(cloud)
    repair_by_itself(cloud)
    assert get_server(cloud, server).state is (
        State.ACTIVE if operation is Operation.SPAWN else State.DELETED
    )
    assert audit_codes(cloud) == set()


def test_a_step_that_may_have_been_done_is_not_sent_again_and_its_owner_is_told(cloud):
    server = boot(cloud, "a")
    cloud.operations.servers.act(MEMBER, server.id, Operation.REBUILD)
    with lost(cloud):
        boot(cloud, "b")
    report_guests(cloud)
    assert get_server(cloud, server).task is None
    assert "lost its last writes" in cloud.read(events.of_server, server.id)[-1].failure


def test_a_host_that_was_down_before_is_not_waited_for(cloud):
    cloud.ledger.write(lambda tx: hosts.mark_unheard(tx, ["agent-c"]))
    with lost(cloud):
        boot(cloud, "a")
    report_guests(cloud, "a", "b")
    repair_by_itself(cloud)
    assert (cloud.ledger.recovery, get_host(cloud, "a").disabled) == (None, False)


def test_what_an_intact_ledger_lacks_raises_no_alarm(cloud):
    delete_server(cloud, purged := boot(cloud, "b"))
    cloud.ledger.write(lambda tx: purge.DELETED_SERVERS.delete(tx, tx.now + 1, [purged.id]))
    assert cloud.read(servers.get_many, [purged.id]) == {}
    beat(cloud, purged, Operation.SPAWN)
    with lost(cloud):
        cloud.ledger.write(lambda tx: processes.give_up_on(tx, ["agent-b"]))  # no revision
    assert cloud.ledger.write(lambda tx: tx.recovery) is None


def test_a_user_is_told_why_a_create_is_refused(cloud):
    with lost(cloud):
        boot(cloud, "a")
    with pytest.raises(Unavailable) as refusal:
        create_servers(cloud)
    answer = faults.to_http(refusal.value, "req-1")
    assert (answer.status, "is being repaired" in str(answer)) == (503, True)


@pytest.mark.parametrize("told_by", ["heartbeat", "registration", "result"])
def test_a_command_that_a_host_makes_up_puts_nothing_on_hold(cloud, told_by):
    server = boot(cloud, "a")
    cloud.operations.servers.act(MEMBER, server.id, Operation.STOP)
    genuine = signature(cloud, get_server(cloud, server), Operation.STOP)
    if told_by == "heartbeat":
        cloud.endpoint.heartbeat("agent-a", "", [SeenCommand("a", server.id, 9, genuine)])
    elif told_by == "registration":
        register_host(cloud, "a", PowerReport(server.id, Power.RUNNING, 9, (), genuine))
    else:
        made_up = {"status": ResultStatus.DONE, "power": Power.OFF, "request_id": "req-made-up"}
        made_up["signature"] = genuine
        cloud.endpoint.report_result(
            ServerResult(host="a", server_id=server.id, generation=2, **made_up)
        )
    assert (cloud.ledger.recovery, get_host(cloud, "b").disabled) == (None, False)


def test_a_guest_from_another_cloud_raises_no_alarm(cloud):
    foreign = PowerReport(time_ordered_id(cloud.now - 1, 1), Power.RUNNING, 1)
    for _ in range(2):
        register_host(cloud, "newcomer", foreign)
    assert (cloud.ledger.recovery, get_host(cloud, "a").disabled) == (None, False)


def test_a_later_command_for_a_server_that_a_backup_has_as_deleted_raises_no_alarm(cloud):
    delete_server(cloud, server := boot(cloud, "a"))
    back_up(cloud)
    restore_backup(cloud)
    report_guests(cloud)
    repair_actions(cloud)
    beat(cloud, replace(server, generation=9), Operation.STOP)  # from the ledger that was replaced
    assert cloud.ledger.recovery is None


def test_creates_go_on_although_the_repair_that_ended_the_holds_was_cut_short(cloud):
    with lost(cloud):
        boot(cloud, "a")
    report_guests(cloud, "a", "b")
    cloud.operations.hosts.set_forced_down("c", True)
    outage = mock.patch.object(restore, "end_recovery", side_effect=Unavailable("Gone."))
    with outage, pytest.raises(Unavailable):
        run_repair(cloud)
    repair_by_itself(cloud)
    assert create_servers(cloud, networks=(LAN,))
