"""Two cells, each with a private broker. The default cell has no host."""

import json
import subprocess
from collections import Counter

import pytest
import requests

from tests.support.processes.process_cloud import HOSTLER
from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import until

WEST_BROKER = "broker-3"


def two_cells(count):
    cells = {cell: shape("4c/8G", count=count, cell=cell) for cell in ("east", "west")}
    return pytest.mark.hosts(**cells)


pytestmark = [
    pytest.mark.backends("sqlite-redis"),
    pytest.mark.processes(schedulers=2, conductors=2, agents=1),
    pytest.mark.options(conductor={"cell_down_time": 2, "resend_interval": 0.5}),
]


def per_cell(cloud, servers):
    fleet = cloud.fleet()
    return Counter(fleet[server.host]["cell"] for server in servers)


def await_states(cloud, **by_cell):
    def states():
        return {(host["cell"], host["state"]) for host in cloud.fleet().values()}

    until(lambda: states() == set(by_cell.items()), states)


@two_cells(10)
def test_twenty_anti_affine_creates_use_twenty_hosts(cloud):
    group = cloud.member.group("anti-affinity")
    cloud.member.race(20, group=group)
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 20}
    assert len(per_host(servers)) == len(cloud.guests()) == 20
    assert per_cell(cloud, servers) == {"east": 10, "west": 10}
    assert cloud.member.boot(group=group).status == "ERROR"
    assert "  cell west" in cloud.command("fleet").stdout


@two_cells(1)
def test_the_late_check_sees_a_member_in_another_cell(cloud):
    east, west = (cloud.hypervisor(cloud.host(cell)) for cell in ("east", "west"))
    group = cloud.member.group("affinity")
    with cloud.only(east.host):
        first = cloud.member.boot(group=group)
    east.move(first.id, west)
    cloud.await_violations("guest-missing", "guest-without-claim")
    second = cloud.member.boot(group=group)
    assert cloud.rescheduled([second.id]) and second.id not in east.guests()
    assert "Affinity instance group policy was violated" in json.dumps(cloud.events(second.id))
    cloud.member.remove(second.id)
    west.move(first.id, east)
    cloud.await_violations()


@two_cells(1)
def test_a_drain_moves_servers_to_another_cell(cloud):
    east, west = cloud.host("east"), cloud.host("west")
    with cloud.only(east):
        running, stopped = (cloud.member.boot().id for _ in range(2))
    cloud.member.act(stopped, "os-stop")
    cloud.settled(stopped)
    assert cloud.run_hostler("drain", east).returncode == 0
    assert cloud.guests() == {west: sorted([running, stopped])}
    assert [cloud.server(id_).status for id_ in (running, stopped)] == ["ACTIVE", "SHUTOFF"]


@two_cells(1)
def test_a_frozen_broker_sends_new_servers_elsewhere(cloud):
    west = cloud.host("west")
    with cloud.only(west):
        running = cloud.member.boot()
    with cloud.plane.paused(WEST_BROKER):
        cloud.member.act(running.id, "os-stop")
        await_states(cloud, east="up", west="cell-unreachable")
        cloud.member.race(3)
        until(lambda: statuses(cloud.servers()) == {"ACTIVE": 4}, cloud.servers)
        assert cloud.claims() == {west: 1, cloud.host("east"): 3}

        refused = cloud.member.boot("1c/6G")
        assert "cell-unreachable" in json.dumps(cloud.unmet(refused.id)[west])
        assert "cell west" in json.dumps(cloud.unmet(refused.id)[west])
        assert requests.get(f"{cloud.plane.local.url}/healthcheck").status_code == 200
    await_states(cloud, east="up", west="up")
    assert cloud.settled(running.id).status == "SHUTOFF"


@two_cells(1)
def test_a_conductor_starts_without_a_cell_and_a_build_waits_for_it(cloud):
    west = cloud.hypervisor(cloud.host("west"))
    west.hold_builds()
    with cloud.only(west.host):
        stranded = cloud.member.create()
        until(west.held, "the build to begin")
    for name in (WEST_BROKER, "conductor-1", "conductor-2"):
        cloud.plane.halt(name)
    west.release_builds()
    cloud.plane.local.supervisor.revive("conductor-1")

    config = cloud.plane.local.state.config_file("conductor-1")
    check = [*HOSTLER, "check", "conductor", "--json", "--config-file", config]
    with subprocess.Popen(check, stdout=subprocess.PIPE) as checking:
        await_states(cloud, east="up", west="cell-unreachable")
        assert cloud.member.boot().host == cloud.host("east")
        findings = json.load(checking.stdout)["checks"]
    [failure] = [each for each in findings if each["status"] == "failed"]
    assert "[cell.west] transport_url" in failure["message"]

    assert cloud.server(stranded).status == "BUILD"
    cloud.plane.local.supervisor.revive(WEST_BROKER)
    assert cloud.settled(stranded).status == "ACTIVE"
    assert list(west.guests()) == [stranded]
