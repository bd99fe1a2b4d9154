import pytest

from conductor.hosts.ownership import Liveness
from hostler.ledger.servers import guests, leftovers
from hostler.model.errors import Conflict, Unavailable
from hostler.model.guests import Operation, OwnershipRequest, Power, PowerReport
from hostler.model.quotas import Usage
from hostler.model.servers import State, Task
from hostler.model.tasks import ResultStatus
from tests.support.manual import (
    MEMBER,
    driven_tasks,
    finish_task,
    get_host,
    get_server,
    place_server,
    quota_usage,
    reconciler,
    register_host,
)


def test_a_delete_gives_everything_back_once(cloud):
    server = place_server(cloud, "a")
    finish_task(cloud, server)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    deleting = get_server(cloud, server)
    assert (get_host(cloud, "a").claims, driven_tasks(cloud)[-1]) == (1, (server.id, Task.DELETING))
    for _ in range(2):
        finish_task(cloud, deleting, power=None)
    finish_task(cloud, server)
    assert (get_host(cloud, "a").claims, quota_usage(cloud)) == (0, Usage())
    assert cloud.read(guests.on_hosts, ["a"]) == {}


def test_a_success_clears_a_hosts_failures(cloud):
    for _ in range(2):
        finish_task(cloud, place_server(cloud, "a"), ResultStatus.FAILED, None)
    assert (get_host(cloud, "a").failed_builds, get_host(cloud, "a").claims) == (2, 0)
    finish_task(cloud, place_server(cloud, "a"))
    assert get_host(cloud, "a").failed_builds == 0


def test_a_returning_host_destroys_what_was_deleted_while_it_was_forced_down(cloud):
    server = place_server(cloud, "a")
    finish_task(cloud, server)
    cloud.operations.hosts.set_forced_down("a", True)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    assert (get_server(cloud, server).state, get_host(cloud, "a").claims) == (State.DELETED, 0)

    stranger = PowerReport("stranger", Power.RUNNING, 0)
    [destroy] = register_host(
        cloud, "a", PowerReport(server.id, Power.RUNNING, 1), stranger
    ).destroy
    assert (destroy.server_id, destroy.operation) == (server.id, Operation.DESTROY)
    finish_task(cloud, destroy, ResultStatus.FAILED)
    reconciler(cloud).destroy_leftovers()
    assert cloud.sent[-1].generation == destroy.generation + 1
    finish_task(cloud, cloud.sent[-1], power=None)
    assert cloud.read(leftovers.on_hosts, ["a"]) == []
    assert cloud.read(guests.on_hosts, ["a"]) == {("stranger", "a"): Power.RUNNING}


def test_a_registration_corrects_the_guests_and_resumes_the_tasks(cloud):
    off, gone, waiting = (place_server(cloud, "a") for _ in range(3))
    finish_task(cloud, off)
    finish_task(cloud, gone)
    cloud.driven.clear()
    register_host(cloud, "a", PowerReport(off.id, Power.OFF, 1))
    assert (get_server(cloud, off).state, get_server(cloud, gone).power) == (State.STOPPED, None)
    assert driven_tasks(cloud) == [(waiting.id, Task.SPAWNING)]


def test_a_stalled_row_is_driven_once_an_interval_and_then_times_out(cloud):
    server = place_server(cloud, "a")
    for seconds, tasks in [(4, []), (1, [Task.SPAWNING]), (1, []), (600, [Task.ABANDONING])]:
        cloud.driven.clear()
        cloud.now += seconds
        reconciler(cloud).drive_stalled()
        assert [task for _, task in driven_tasks(cloud)] == tasks
    assert (get_server(cloud, server).state, get_host(cloud, "a").claims) == (State.ERROR, 1)


def watch(cloud, liveness, seconds, beating=()):
    for _ in range(seconds // 10):
        cloud.now += 10
        for host in beating:
            cloud.endpoint.heartbeat(f"agent-{host}", "")
        liveness.check()


def test_a_silent_agents_host_is_down_until_it_registers(cloud):
    watch(cloud, Liveness(cloud.conf, cloud.ledger, lambda: None), 80, beating="b")
    assert (get_host(cloud, "a").up, get_host(cloud, "b").up) == (False, True)
    assert all(cloud.endpoint.heartbeat("agent-a", "").register_again for _ in range(2))
    register_host(cloud, "a")
    assert get_host(cloud, "a").up
    assert not cloud.endpoint.heartbeat("agent-a", "").register_again


def test_a_host_that_its_agent_no_longer_serves_is_down(cloud):
    cloud.endpoint.acquire_hosts(OwnershipRequest("agent-a", "", ("a",)))
    cloud.endpoint.acquire_hosts(OwnershipRequest("agent-b", "", ()))
    assert [get_host(cloud, name).up for name in "abc"] == [True, False, True]


@pytest.mark.parametrize("trouble", ["broker down", "conductor paused"])
def test_hosts_are_not_marked_down_for_the_control_planes_own_stall(cloud, trouble):
    broken = []

    def ping():
        if broken:
            raise Unavailable

    liveness = Liveness(cloud.conf, cloud.ledger, ping)
    watch(cloud, liveness, 80, beating="a")
    for _ in range(10):
        cloud.now += 10
        if trouble == "broker down":
            broken.append(True)
            with pytest.raises(Unavailable):
                liveness.check()
    broken.clear()
    watch(cloud, liveness, 50)
    assert get_host(cloud, "a").up
    watch(cloud, liveness, 30)
    assert not get_host(cloud, "a").up


def test_a_power_report_that_overtakes_a_result_is_refused_so_that_it_comes_again(cloud):
    server = place_server(cloud, "a")
    shut_down = PowerReport(server.id, Power.OFF, server.generation)
    with pytest.raises(Conflict):
        cloud.endpoint.report_power("a", shut_down)
    register_host(cloud, "a", shut_down)
    assert driven_tasks(cloud)[-1] == (server.id, Task.SPAWNING)

    finish_task(cloud, server)
    cloud.endpoint.report_power("a", shut_down)
    assert get_server(cloud, server).state is State.STOPPED
