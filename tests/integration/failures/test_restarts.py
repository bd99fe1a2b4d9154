"""Servers outlive the processes that manage them."""

import os
import signal

import pytest

from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import until

# With one of each, only the process that was started again can do the work.
pytestmark = [
    pytest.mark.backends("sqlite-redis"),
    pytest.mark.processes(schedulers=1, conductors=1, agents=1),
    pytest.mark.hosts(pair=shape("2c/2G", count=2)),
]


def _assert_fills_around(cloud, earlier):
    cloud.member.race(4)
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 4, "ERROR": 1}
    assert per_host(servers) == dict.fromkeys(cloud.fleet(), 2)
    assert earlier.id in cloud.hypervisor(earlier.host).guests()


def _assert_built_once(cloud, server_id):
    server = cloud.settled(server_id)
    assert server.status == "ACTIVE"
    assert (cloud.claims(), cloud.guests()) == ({server.host: 1}, {server.host: [server_id]})


@pytest.mark.parametrize("name", ["scheduler-1", "conductor-1", "compute-agent-1"])
def test_a_killed_process_is_started_again(cloud, name):
    earlier = cloud.member.boot()
    killed = cloud.plane.pids(name)[name]
    os.kill(killed, signal.SIGKILL)
    until(lambda: cloud.plane.pids(name).get(name, killed) != killed, f"a new {name}")
    cloud.plane.local.supervisor.wait_until_ready()
    _assert_fills_around(cloud, earlier)


def test_a_create_outlives_the_conductor_that_accepted_it(cloud):
    """No conductor hears the scheduler's answer, so only re-sending can get it built."""
    with cloud.plane.paused("scheduler"):
        server_id = cloud.member.create()
        cloud.plane.halt("conductor-1")
    cloud.plane.revive()
    _assert_built_once(cloud, server_id)


def test_a_build_outlives_the_agent_that_began_it(cloud):
    hypervisors = [cloud.hypervisor(host) for host in cloud.fleet()]
    for hypervisor in hypervisors:
        hypervisor.hold_builds()
    server_id = cloud.member.create()
    until(lambda: any(each.held() for each in hypervisors), "the build to begin")
    cloud.plane.halt("compute-agent-1")
    cloud.release_builds()
    cloud.plane.revive()
    _assert_built_once(cloud, server_id)


def test_a_resumed_cloud_has_its_servers_and_sees_what_changed(cloud):
    earlier = cloud.member.boot()
    with cloud.plane.stopped():
        cloud.hypervisor(earlier.host).set_power(earlier.id, "off")
    assert cloud.server(earlier.id).status == "SHUTOFF"
    cloud.member.act(earlier.id, "os-start")
    _assert_fills_around(cloud, earlier)
