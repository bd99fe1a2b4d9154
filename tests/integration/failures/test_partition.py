"""An agent in a network namespace of its own, whose cable is pulled in the middle of two builds.

One build ends during the partition, and the other only after it.
"""

import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.support.private_servers.namespaces import RedisAtNearEnd, two_namespaces
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("partition")

UNHEARD, HEARD = "Reaching a conductor failed", "Reaching a conductor works again"


@pytest.fixture(scope="module")
def cable():
    with two_namespaces() as cable:
        yield cable


@pytest.fixture(scope="module")
def plane(cable, tmp_path_factory):
    folder = tmp_path_factory.mktemp("partition")
    with RedisAtNearEnd(cable) as broker:
        options = (
            ("DEFAULT", "transport_url", broker.socket_url),
            ("conductor", "resend_interval", 0.5),
        )
        setup = Setup("sqlite-redis", options, schedulers=1, conductors=1, agents=1)
        fleet = fleet_sections("far", {"early": "4c/8G", "late": "4c/8G"})
        with closing(ControlPlane(folder, setup, fleet)) as plane:
            plane.local.supervisor.halt("compute-agent-1")
            with far_agent(plane, cable, broker.far_url):
                yield plane


@contextmanager
def far_agent(plane, cable, url):
    state = plane.local.state
    overrides = state.etc / "far.ini"
    overrides.write_text(f"[DEFAULT]\ntransport_url = {url}\nrpc_response_timeout = 2\n")
    files = ["--config-file", state.config_file("compute-agent-1"), "--config-file", overrides]
    command = cable.far.command(sys.executable, "-m", "compute_agent", *files)
    with (
        (state.log / "far.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as agent,
    ):
        try:
            until(lambda: "Hosts registered" in plane.log("far"), lambda: plane.log("far"))
            yield
        finally:
            agent.kill()


@pytest.fixture
def far(plane):
    cloud = ProcessCloud(plane, "far")
    yield cloud
    cloud.release_builds()
    assert cloud.violations() == []
    for server in cloud.servers():
        cloud.member.remove(server.id)
    assert (cloud.guests(), cloud.claims()) == ({}, {})
    assert "Traceback" not in plane.log("")


def begin_build(cloud, label):
    hypervisor = cloud.hypervisor(cloud.host(label))
    hypervisor.hold_builds()
    with cloud.only(hypervisor.host):
        server_id = cloud.member.create()
        until(hypervisor.held, "the build to begin")
    return hypervisor, server_id


def restart_conductor(plane, options):
    """Done only in mid-build, so that short timeouts cannot pass before the build begins."""
    path = plane.local.state.config_file("conductor-1")
    path.write_text(f"{path.read_text()}\n[DEFAULT]\n{options}")
    plane.halt("conductor-1")
    plane.revive()


def test_within_the_timeout_each_build_ends_with_one_guest(far, cable):
    (early, first), (late, second) = begin_build(far, "early"), begin_build(far, "late")
    complaints = far.plane.log("far").count(UNHEARD)
    with cable.cut():
        until(lambda: far.plane.log("far").count(UNHEARD) > complaints, "the agent to notice")
        early.release_builds()
        until(early.guests, "the guest")
        assert far.server(first).status == "BUILD"
    assert far.settled(first).status == "ACTIVE"
    late.release_builds()
    assert far.settled(second).status == "ACTIVE"
    assert far.guests() == {early.host: [first], late.host: [second]}
    assert far.claims() == {early.host: 1, late.host: 1}


def test_past_the_timeout_each_build_ends_with_no_guest(far, cable):
    """It comes last, since the conductor keeps its short timeouts."""
    (early, first), (late, second) = begin_build(far, "early"), begin_build(far, "late")
    with cable.cut():
        restart_conductor(far.plane, "instance_build_timeout = 1\nservice_down_time = 2")
        early.release_builds()
        until(early.guests, "the guest")
        until(lambda: far.fleet()[early.host]["state"] == "down", "the host to count as down")
        until(lambda: {each.status for each in far.servers()} == {"ERROR"}, far.servers)
        assert far.claims() == {early.host: 1, late.host: 1}
        returns = far.plane.log("far").count(HEARD)
    until(lambda: far.plane.log("far").count(HEARD) > returns, "the agent to be heard")
    late.release_builds()
    until(lambda: not far.claims(), far.claims)
    assert (far.guests(), far.member.usage()) == ({}, (0, 0, 0))
    assert all("timed out" in far.server(server_id).fault for server_id in (first, second))
