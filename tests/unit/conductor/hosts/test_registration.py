"""Hosts that reboot, join, leave and change hands."""

import pytest

from conductor import aggregates
from conductor.hosts import ownership
from conductor.lifecycle.events import TimedOut
from conductor.lifecycle.transitions import ServerEvent
from hostler.ledger import aggregates as aggregate_rows
from hostler.ledger import hosts
from hostler.ledger.hosts import processes
from hostler.model.errors import Conflict
from hostler.model.guests import Operation, OwnershipReply, OwnershipRequest, Power, PowerReport
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    driven_tasks,
    finish_task,
    get_host,
    get_server,
    place_server,
    register_host,
)


def register(cloud, *stopped, boot_id="second", identity="", host="a"):
    seen = tuple(PowerReport(server.id, Power.OFF, server.generation) for server in stopped)
    registration = values.registration(
        host, f"agent-{host}", values.inventory(), seen, identity, boot_id
    )
    return cloud.endpoint.register(registration)


def running(cloud):
    finish_task(cloud, server := place_server(cloud, "a"))
    return get_server(cloud, server)


def phase(cloud, server):
    return get_server(cloud, server).state, get_server(cloud, server).task


def time_out(cloud, server):
    with cloud.ledger.transaction() as tx:
        cloud.operations.transitions.apply(tx, [ServerEvent(server.id, TimedOut())])


def fall_silent(cloud):
    cloud.now += 1000
    with cloud.ledger.transaction() as tx:
        processes.give_up_on(tx, ["agent-a"])
        hosts.mark_unheard(tx, ["agent-a"])


def test_a_reboot_starts_only_what_was_meant_to_run(cloud):
    wanted, stopped, unanswered, deleted, moved = everyone = [running(cloud) for _ in range(5)]
    cloud.endpoint.report_power("a", PowerReport(stopped.id, Power.OFF, stopped.generation))
    cloud.endpoint.report_power("b", PowerReport(moved.id, Power.RUNNING, 0))
    cloud.operations.servers.act(MEMBER, unanswered.id, Operation.STOP)
    time_out(cloud, unanswered)
    cloud.operations.servers.act(MEMBER, deleted.id, Operation.DESTROY)
    for _ in range(2):  # the first answer is lost, and the agent stays away for long
        cloud.driven.clear()
        register(cloud, *everyone)
        assert set(driven_tasks(cloud)) == {
            (wanted.id, Task.AUTOSTARTING),
            (deleted.id, Task.DELETING),
        }
        time_out(cloud, wanted)
    finish_task(cloud, get_server(cloud, wanted))
    assert phase(cloud, wanted) == (State.ACTIVE, None)
    assert {phase(cloud, each) for each in (stopped, unanswered, moved)} == {(State.STOPPED, None)}


def test_a_guest_that_the_hosts_shutdown_saved_is_started_again(cloud):
    server = running(cloud)
    seen = (PowerReport(server.id, Power.SUSPENDED, server.generation),)
    cloud.endpoint.register(
        values.registration("a", "agent-a", values.inventory(), seen, "", "later")
    )
    assert get_server(cloud, server).task is Task.AUTOSTARTING


def test_a_guest_that_is_off_in_the_same_boot_stays_off(cloud):
    register(cloud, server := running(cloud), boot_id="")
    assert phase(cloud, server) == (State.STOPPED, None)


def test_a_build_whose_answer_the_reboot_overtook_is_done_again(cloud):
    register(cloud, server := place_server(cloud, "a"))
    finish_task(cloud, server)
    assert phase(cloud, server) == (State.BUILDING, Task.SPAWNING)


def test_a_stop_calls_an_autostart_off(cloud):
    register(cloud, server := running(cloud))
    cloud.operations.servers.act(MEMBER, server.id, Operation.STOP)
    assert phase(cloud, server) == (State.STOPPED, Task.STOPPING)


def test_a_host_is_asked_to_register_though_its_agents_other_host_already_has(cloud):
    def arrive(host):
        cloud.endpoint.register(
            values.registration(host, "shared", values.inventory(), (), boot_id="1")
        )

    arrive("x")
    arrive("y")
    with cloud.ledger.transaction() as tx:
        processes.give_up_on(tx, ["shared"])
        hosts.mark_unheard(tx, ["shared"])
    arrive("x")
    assert cloud.endpoint.heartbeat("shared", "").hosts_to_register == ("y",)
    arrive("y")
    assert cloud.endpoint.heartbeat("shared", "").hosts_to_register == ()


def test_a_heartbeat_is_told_that_its_host_is_forced_down(cloud):
    running(cloud)
    assert cloud.endpoint.heartbeat("agent-a", "").forced_down == ()
    cloud.operations.hosts.set_forced_down("a", True)
    for _ in range(2):
        heartbeat_reply = cloud.endpoint.heartbeat("agent-a", "")
        assert (heartbeat_reply.forced_down, heartbeat_reply.hosts_to_register) == (("a",), ())
        register_host(cloud, "a")


@pytest.mark.parametrize("registers_first", [False, True])
def test_a_host_that_was_forced_down_meanwhile_starts_nothing(cloud, registers_first):
    server = running(cloud)
    for forced in (True, False):
        cloud.operations.hosts.set_forced_down("a", forced)
    assert cloud.endpoint.heartbeat("agent-a", "").hosts_to_register == ("a",)
    if registers_first:  # it was alive all along, and reboots only later
        seen = (PowerReport(server.id, Power.RUNNING, server.generation),)
        register_host(cloud, "a", *seen)
    register(cloud, server)
    assert get_server(cloud, server).task is (Task.AUTOSTARTING if registers_first else None)


def test_a_name_passes_only_from_a_dead_agent_to_one_with_its_guests(cloud):
    server, call = running(cloud), cloud.endpoint.acquire_hosts
    assert call(OwnershipRequest("agent-a", "", ("a",))) == OwnershipReply()
    assert "the name agent-a" in call(OwnershipRequest("agent-a", "new", ("z",))).refusal
    assert "the host a" in call(OwnershipRequest("other", "new", ("a",))).refusal
    assert register(cloud, identity="new").refusal
    assert get_host(cloud, "a").heard and get_server(cloud, server).power is Power.RUNNING

    fall_silent(cloud)
    assert call(OwnershipRequest("agent-a", "new", ("a",))).show == ("a",)
    assert server.id in call(OwnershipRequest("agent-a", "new", ("a",), {"a": ()})).refusal
    assert call(OwnershipRequest("agent-a", "new", ("a",), {"a": (server.id,)})) == OwnershipReply()
    assert "taken over" in cloud.endpoint.heartbeat("agent-a", "").refusal
    assert register(cloud).refusal
    assert not register(cloud, identity="new").refusal


def test_a_reinstalled_host_is_let_in_once_it_is_forced_down(cloud):
    running(cloud)
    fall_silent(cloud)
    cloud.operations.hosts.set_forced_down("a", True)
    assert (
        cloud.endpoint.acquire_hosts(OwnershipRequest("agent-a", "new", ("a",))) == OwnershipReply()
    )


def test_only_new_hosts_join_disabled(make_cloud, ledger):
    cloud = cloud_with_hosts(make_cloud, DEFAULT={"enable_new_services": False})
    assert "enable_new_services" in get_host(cloud, "a").disabled_reason
    ledger.write(lambda tx: hosts.set_disabled(tx, "a", False))
    register(cloud)
    assert not get_host(cloud, "a").disabled and get_host(cloud, "b").disabled


def test_a_deleted_host_returns_unlabelled_and_destroys_its_leftovers(cloud):
    server = running(cloud)
    with cloud.ledger.transaction() as tx:
        aggregate = aggregate_rows.add(tx, "fast", {})
        aggregates.add_host(tx, aggregate, "a", "nova")
    with pytest.raises(Conflict, match="empty"):
        cloud.ledger.write(lambda tx: ownership.remove_host(tx, "a"))
    cloud.operations.hosts.set_forced_down("a", True)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    cloud.ledger.write(lambda tx: ownership.remove_host(tx, "a"))
    assert [host.name for host in cloud.read(hosts.get_all)] == ["b", "c"]
    registration_reply = register(cloud, server)
    assert [command.server_id for command in registration_reply.destroy] == [server.id]
    assert get_host(cloud, "a").up and cloud.read(aggregates.members, aggregate) == []
