import os

import pytest

from compute_agent.drivers import DriverError, Guest, Nic
from compute_agent.drivers.simulated import SimulatedDriver
from hostler.conf import defaults
from hostler.model.errors import ConfigError
from tests.support.hypervisor import Hypervisor
from tests.unit.compute_agent.node import HOST, SPEC


def test_builds_fail_as_often_as_they_are_told_to(node):
    def works():
        try:
            node.driver.spawn("a", 1, SPEC)
        except DriverError:
            return False
        return True

    node.hypervisor.fail_builds(2)
    assert [works() for _ in range(3)] == [False, False, True]
    node.hypervisor.fail_builds()
    assert not any(works() for _ in range(3))
    node.hypervisor.mend()
    assert works()


def test_a_change_is_seen_even_within_one_tick_of_the_file_clock(node):
    node.hypervisor.plant("a")
    before = (node.folder / HOST).stat()
    assert set(node.driver.guests()) == {"a"}
    node.hypervisor.plant("b")
    os.utime(node.folder / HOST, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert set(node.driver.guests()) == {"a", "b"}


def test_a_quiet_folder_is_not_read_again_until_it_changes(node):
    node.hypervisor.plant("a")
    os.utime(node.folder / HOST, (1, 1))
    assert node.driver.guests() is node.driver.guests()
    node.hypervisor.set_power("a", "off")
    assert node.driver.guests() == {"a": Guest("off")}


def test_guests_moved_or_made_by_hand(node):
    other = Hypervisor(node.folder, "host-2")
    node.driver.spawn("a", 4, SPEC)
    node.hypervisor.move("a", other)
    assert (node.driver.guests(), other.guests()) == ({}, {"a": "running"})
    other.move("a", node.hypervisor)
    (node.folder / HOST / "b").touch()
    assert node.driver.guests() == {"a": Guest("running", 4), "b": Guest("running")}


def test_agents_share_a_fleet(tmp_path):
    def share(**simulated):
        conf = defaults(DEFAULT={"state_path": str(tmp_path)}, simulated=simulated)
        return list(SimulatedDriver.hosts(conf))

    fleet = tmp_path / "fleet.ini"
    fleet.write_text("[hosts.h]\ncount = 4\nvcpus = 1\nmemory_mb = 1024\ndisk_gb = 1\n")
    assert share(fleet=fleet, agent_index=1, agent_count=2) == ["h-2", "h-4"]
    with pytest.raises(ConfigError, match="no host for"):
        share(fleet=fleet, agent_index=4, agent_count=5)
    with pytest.raises(ConfigError, match=r"\[simulated\] fleet is required"):
        share()


@pytest.mark.parametrize("step", ["attach", "detach"])
def test_a_plug_keeps_the_power_and_brings_new_papers_unless_it_is_told_to_fail(simulated, step):
    driver, nic = simulated.driver, Nic(network_id="n", mac="fa:16:3e:00:00:01")
    plug = getattr(driver, f"{step}_interface")
    driver.rebuild(simulated.id, 1, simulated.spec(papers=b"old"), running=False)
    Hypervisor(simulated.folder / "hypervisors", simulated.host).fail(step, times=1)
    with pytest.raises(DriverError, match=f"told to fail this {step}"):
        plug(simulated.id, 2, nic, simulated.spec(papers=b"new"))
    assert (simulated.state(), driver.papers(simulated.id).server) == (("off", 1), b"old")
    plug(simulated.id, 3, nic, simulated.spec(papers=b"new"))
    assert (simulated.state(), driver.papers(simulated.id).server) == (("off", 3), b"new")
