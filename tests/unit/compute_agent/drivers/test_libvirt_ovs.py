"""What a host reports of its Open vSwitch. A real database stands for the whole of it."""

from contextlib import ExitStack

import pytest

from compute_agent import checks
from compute_agent.drivers import DriverError
from compute_agent.drivers.libvirt.network import ovs
from compute_agent.drivers.libvirt.network.ovs import Chassis, ChassisWatch, OpenVSwitch
from hostler.conf import defaults
from tests.support.ovn.daemons import Daemons

SET_UP = """init -- add-br br-int -- set-fail-mode br-int secure -- add-br br-ex
    -- set open . external_ids:system-id=one external_ids:ovn-remote=unix:/none
    external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip=192.0.2.1
    external_ids:ovn-monitor-all=true external_ids:ovn-bridge-mappings="ex:br-ex,unmade:br-x" """
WHOLE = Chassis("one", ("geneve", "physnet:ex"))


class Host:
    def __init__(self, held, record):
        self.daemons, self._record = Daemons(held), record
        options = {"ovs_socket": str(self.daemons.folder / "db.sock")}
        self.conf = defaults(DEFAULT={"compute_driver": "libvirt"}, libvirt=options)
        self.switch = OpenVSwitch(self.conf.libvirt)

    def start(self):
        self.daemons.start_database("db", "openvswitch/vswitch")

    def vsctl(self, words):
        self.daemons.run("ovs-vsctl", "--no-wait", *words.split())

    def watch(self):
        return ChassisWatch(self.switch, self._record)

    def check(self):
        return next(each for each in checks.CHECKS if each.name == "switch").run(self.conf)


@pytest.fixture
def bare(tmp_path):
    with ExitStack() as held:
        yield Host(held, tmp_path / "chassis.json")


@pytest.fixture
def host(bare):
    bare.start()
    bare.vsctl(SET_UP)
    return bare


def test_a_host_without_it_reports_nothing_and_is_not_blamed(bare, caplog):
    assert (bare.watch().look(), caplog.text) == (None, "")
    assert "no Open vSwitch" in bare.check()


def test_a_host_reaches_tunnels_and_the_physical_networks_whose_bridges_exist(host):
    assert host.watch().look() == WHOLE
    assert host.check() == "It is the chassis one, and reaches: geneve, physnet:ex."
    host.vsctl(
        "set bridge br-int datapath_type=netdev -- set open . external_ids:ovn-encap-type=stt"
    )
    assert host.watch().look() == Chassis("one", ("physnet:ex",), userspace=True)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("remove open . external_ids ovn-remote", "no external_ids:ovn-remote"),
        ("set open . external_ids:ovn-bridge=other", "integration_bridge"),
        ("remove open . external_ids ovn-monitor-all", "ovn-monitor-all=true"),
        ("del-br br-int", "ovn-controller has not run"),
        ("del-fail-mode br-int", "fail_mode=secure"),
    ],
)
def test_a_switch_that_is_not_set_up_offers_nothing_and_says_why(host, change, why):
    host.vsctl(change)
    assert host.watch().look() is None
    with pytest.raises(DriverError, match=why):
        host.check()


def test_a_passing_failure_changes_nothing_and_a_long_one_keeps_the_name(host, monkeypatch, caplog):
    watch = host.watch()
    assert watch.look() == WHOLE
    host.daemons.kill()
    (host.daemons.folder / "db.sock").unlink()
    assert [watch.look(), watch.look()] == [WHOLE] * 2
    assert len(caplog.records) == 1
    assert host.watch().look() == WHOLE  # to an agent that starts meanwhile
    monkeypatch.setattr(ovs, "GRACE_SECONDS", 0)
    assert watch.look() == Chassis("one")
    host.start()
    assert watch.look() == WHOLE
