"""Hosts that reboot, join, leave and change hands."""

import pytest

from conductor import aggregates
from conductor.hosts import ownership
from conductor.lifecycle.events import TimedOut
from conductor.lifecycle.transitions import ServerEvent
from hostler.ledger import hosts
from hostler.ledger.hosts import processes
from hostler.model.errors import Conflict
from hostler.model.guests import Operation, OwnershipReply, OwnershipRequest, Power, PowerReport
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.conductors import MEMBER, Bench


def register(bench, *stopped, boot_id="second", identity="", host="a"):
    seen = tuple(PowerReport(server.id, Power.OFF, server.generation) for server in stopped)
    registration = values.registration(
        host, f"agent-{host}", values.inventory(), seen, identity, boot_id
    )
    return bench.endpoint.register(registration)


def running(bench):
    bench.finish(server := bench.place("a"))
    return bench.server(server)


def phase(bench, server):
    return bench.server(server).state, bench.server(server).task


def time_out(bench, server):
    with bench.ledger.transaction() as tx:
        bench.operations.transitions.apply(tx, [ServerEvent(server.id, TimedOut())])


def fall_silent(bench):
    bench.now += 1000
    with bench.ledger.transaction() as tx:
        processes.give_up_on(tx, ["agent-a"])
        hosts.mark_unheard(tx, ["agent-a"])


def test_a_reboot_starts_only_what_was_meant_to_run(bench):
    wanted, stopped, unanswered, deleted, moved = everyone = [running(bench) for _ in range(5)]
    bench.endpoint.report_power("a", PowerReport(stopped.id, Power.OFF, stopped.generation))
    bench.endpoint.report_power("b", PowerReport(moved.id, Power.RUNNING, 0))
    bench.operations.servers.act(MEMBER, unanswered.id, Operation.STOP)
    time_out(bench, unanswered)
    bench.operations.servers.act(MEMBER, deleted.id, Operation.DESTROY)
    for _ in range(2):  # the first answer is lost, and the agent stays away for long
        bench.driven.clear()
        register(bench, *everyone)
        assert set(bench.driven) == {(wanted.id, Task.AUTOSTARTING), (deleted.id, Task.DELETING)}
        time_out(bench, wanted)
    bench.finish(bench.server(wanted))
    assert phase(bench, wanted) == (State.ACTIVE, None)
    assert {phase(bench, each) for each in (stopped, unanswered, moved)} == {(State.STOPPED, None)}


def test_a_guest_that_the_hosts_shutdown_saved_is_started_again(bench):
    server = running(bench)
    seen = (PowerReport(server.id, Power.SUSPENDED, server.generation),)
    bench.endpoint.register(
        values.registration("a", "agent-a", values.inventory(), seen, "", "later")
    )
    assert bench.server(server).task is Task.AUTOSTARTING


def test_a_guest_that_is_off_in_the_same_boot_stays_off(bench):
    register(bench, server := running(bench), boot_id="")
    assert phase(bench, server) == (State.STOPPED, None)


def test_a_build_whose_answer_the_reboot_overtook_is_done_again(bench):
    register(bench, server := bench.place("a"))
    bench.finish(server)
    assert phase(bench, server) == (State.BUILDING, Task.SPAWNING)


def test_a_stop_calls_a_resumption_off(bench):
    register(bench, server := running(bench))
    bench.operations.servers.act(MEMBER, server.id, Operation.STOP)
    assert phase(bench, server) == (State.STOPPED, Task.STOPPING)


def test_a_host_is_asked_to_register_though_its_agents_other_host_already_has(bench):
    def arrive(host):
        bench.endpoint.register(
            values.registration(host, "shared", values.inventory(), (), boot_id="1")
        )

    arrive("x")
    arrive("y")
    with bench.ledger.transaction() as tx:
        processes.give_up_on(tx, ["shared"])
        hosts.mark_unheard(tx, ["shared"])
    arrive("x")
    assert bench.endpoint.heartbeat("shared", "").hosts_to_register == ("y",)
    arrive("y")
    assert bench.endpoint.heartbeat("shared", "").hosts_to_register == ()


def test_a_heartbeat_is_told_that_its_host_is_forced_down(bench):
    running(bench)
    assert bench.endpoint.heartbeat("agent-a", "").forced_down == ()
    bench.operations.hosts.set_forced_down("a", True)
    for _ in range(2):
        pulse = bench.endpoint.heartbeat("agent-a", "")
        assert (pulse.forced_down, pulse.hosts_to_register) == (("a",), ())
        bench.register("a")


@pytest.mark.parametrize("registers_first", [False, True])
def test_a_host_that_was_forced_down_meanwhile_starts_nothing(bench, registers_first):
    server = running(bench)
    for forced in (True, False):
        bench.operations.hosts.set_forced_down("a", forced)
    assert bench.endpoint.heartbeat("agent-a", "").hosts_to_register == ("a",)
    if registers_first:  # it was alive all along, and reboots only later
        seen = (PowerReport(server.id, Power.RUNNING, server.generation),)
        bench.register("a", *seen)
    register(bench, server)
    assert bench.server(server).task is (Task.AUTOSTARTING if registers_first else None)


def test_a_name_passes_only_from_a_dead_agent_to_one_with_its_guests(bench):
    server, call = running(bench), bench.endpoint.acquire_hosts
    assert call(OwnershipRequest("agent-a", "", ("a",))) == OwnershipReply()
    assert "the name agent-a" in call(OwnershipRequest("agent-a", "new", ("z",))).refusal
    assert "the host a" in call(OwnershipRequest("other", "new", ("a",))).refusal
    assert register(bench, identity="new").refusal
    assert bench.host("a").heard and bench.server(server).power is Power.RUNNING

    fall_silent(bench)
    assert call(OwnershipRequest("agent-a", "new", ("a",))).show == ("a",)
    assert server.id in call(OwnershipRequest("agent-a", "new", ("a",), {"a": ()})).refusal
    assert call(OwnershipRequest("agent-a", "new", ("a",), {"a": (server.id,)})) == OwnershipReply()
    assert "taken over" in bench.endpoint.heartbeat("agent-a", "").refusal
    assert register(bench).refusal
    assert not register(bench, identity="new").refusal


def test_a_reinstalled_host_is_let_in_once_it_is_forced_down(bench):
    running(bench)
    fall_silent(bench)
    bench.operations.hosts.set_forced_down("a", True)
    assert (
        bench.endpoint.acquire_hosts(OwnershipRequest("agent-a", "new", ("a",))) == OwnershipReply()
    )


def test_only_new_hosts_join_disabled(ledger):
    bench = Bench(ledger, DEFAULT={"enable_new_services": False})
    assert "enable_new_services" in bench.host("a").disabled_reason
    ledger.write(lambda tx: hosts.set_disabled(tx, "a", False))
    register(bench)
    assert not bench.host("a").disabled and bench.host("b").disabled


def test_a_deleted_host_returns_unlabelled_and_destroys_its_leftovers(bench):
    server = running(bench)
    with bench.ledger.transaction() as tx:
        aggregate = aggregates.create(tx, "fast", None)
        aggregates.add_host(tx, aggregate, "a", "nova")
    with pytest.raises(Conflict, match="empty"):
        bench.ledger.write(lambda tx: ownership.remove_host(tx, "a"))
    bench.operations.hosts.set_forced_down("a", True)
    bench.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    bench.ledger.write(lambda tx: ownership.remove_host(tx, "a"))
    assert [host.name for host in bench.read(hosts.get_all)] == ["b", "c"]
    welcome = register(bench, server)
    assert [command.server_id for command in welcome.destroy] == [server.id]
    assert bench.host("a").up and bench.read(aggregates.members, aggregate) == []
