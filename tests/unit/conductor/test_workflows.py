import pytest

from conductor.hosts.liveness import Liveness
from hostler.ledger.servers import guests, leftovers
from hostler.model.errors import Conflict, Unavailable
from hostler.model.guests import Operation, OwnershipRequest, Power, PowerReport, ResultStatus
from hostler.model.quotas import Usage
from hostler.model.servers import State, Task
from tests.support.conductors import MEMBER


def test_a_delete_gives_everything_back_once(bench):
    server = bench.place("a")
    bench.finish(server)
    bench.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    deleting = bench.server(server)
    assert (bench.host("a").claims, bench.driven[-1]) == (1, (server.id, Task.DELETING))
    for _ in range(2):
        bench.finish(deleting, power=None)
    bench.finish(server)
    assert (bench.host("a").claims, bench.usage()) == (0, Usage())
    assert bench.read(guests.on_hosts, ["a"]) == {}


def test_a_success_clears_a_hosts_failures(bench):
    for _ in range(2):
        bench.finish(bench.place("a"), ResultStatus.FAILED, None)
    assert (bench.host("a").failed_builds, bench.host("a").claims) == (2, 0)
    bench.finish(bench.place("a"))
    assert bench.host("a").failed_builds == 0


def test_a_returning_host_destroys_what_was_deleted_while_it_was_forced_down(bench):
    server = bench.place("a")
    bench.finish(server)
    bench.operations.hosts.set_forced_down("a", True)
    bench.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    assert (bench.server(server).state, bench.host("a").claims) == (State.DELETED, 0)

    stranger = PowerReport("stranger", Power.RUNNING, 0)
    [destroy] = bench.register("a", PowerReport(server.id, Power.RUNNING, 1), stranger).destroy
    assert (destroy.server_id, destroy.operation) == (server.id, Operation.DESTROY)
    bench.finish(destroy, ResultStatus.FAILED)
    bench.reconciler.destroy_leftovers()
    assert bench.sent[-1].generation == destroy.generation + 1
    bench.finish(bench.sent[-1], power=None)
    assert bench.read(leftovers.on_hosts, ["a"]) == []
    assert bench.read(guests.on_hosts, ["a"]) == {("stranger", "a"): Power.RUNNING}


def test_a_registration_corrects_the_guests_and_resumes_the_tasks(bench):
    off, gone, waiting = (bench.place("a") for _ in range(3))
    bench.finish(off)
    bench.finish(gone)
    bench.driven.clear()
    bench.register("a", PowerReport(off.id, Power.OFF, 1))
    assert (bench.server(off).state, bench.server(gone).power) == (State.STOPPED, None)
    assert bench.driven == [(waiting.id, Task.SPAWNING)]


def test_a_stalled_row_is_driven_once_an_interval_and_then_times_out(bench):
    server = bench.place("a")
    for seconds, tasks in [(4, []), (1, [Task.SPAWNING]), (1, []), (600, [Task.ABANDONING])]:
        bench.driven.clear()
        bench.now += seconds
        bench.reconciler.drive_stalled()
        assert [task for _, task in bench.driven] == tasks
    assert (bench.server(server).state, bench.host("a").claims) == (State.ERROR, 1)


def watch(bench, liveness, seconds, beating=()):
    for _ in range(seconds // 10):
        bench.now += 10
        for host in beating:
            bench.endpoint.heartbeat(f"agent-{host}", "")
        liveness.check()


def test_a_silent_agents_host_is_down_until_it_registers(bench):
    watch(bench, Liveness(bench.conf, bench.ledger, lambda: None), 80, beating="b")
    assert (bench.host("a").up, bench.host("b").up) == (False, True)
    assert all(bench.endpoint.heartbeat("agent-a", "").register_again for _ in range(2))
    bench.register("a")
    assert bench.host("a").up
    assert not bench.endpoint.heartbeat("agent-a", "").register_again


def test_a_host_that_its_agent_no_longer_serves_is_down(bench):
    bench.endpoint.acquire_hosts(OwnershipRequest("agent-a", "", ("a",)))
    bench.endpoint.acquire_hosts(OwnershipRequest("agent-b", "", ()))
    assert [bench.host(name).up for name in "abc"] == [True, False, True]


@pytest.mark.parametrize("trouble", ["broker down", "conductor paused"])
def test_hosts_are_not_marked_down_for_the_control_planes_own_stall(bench, trouble):
    broken = []

    def ping():
        if broken:
            raise Unavailable

    liveness = Liveness(bench.conf, bench.ledger, ping)
    watch(bench, liveness, 80, beating="a")
    for _ in range(10):
        bench.now += 10
        if trouble == "broker down":
            broken.append(True)
            with pytest.raises(Unavailable):
                liveness.check()
    broken.clear()
    watch(bench, liveness, 50)
    assert bench.host("a").up
    watch(bench, liveness, 30)
    assert not bench.host("a").up


def test_a_sighting_that_overtakes_an_outcome_is_refused_so_that_it_comes_again(bench):
    server = bench.place("a")
    shut_down = PowerReport(server.id, Power.OFF, server.generation)
    with pytest.raises(Conflict):
        bench.endpoint.report_power("a", shut_down)
    bench.register("a", shut_down)
    assert bench.driven[-1] == (server.id, Task.SPAWNING)

    bench.finish(server)
    bench.endpoint.report_power("a", shut_down)
    assert bench.server(server).state is State.STOPPED
