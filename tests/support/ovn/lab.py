"""Hosts in network namespaces, with Open vSwitch's userspace datapath, under one OVN.

Each host has one cable to the underlay, which carries Geneve, and one to the external network
`PHYSNET`. The machine `outside` is on that network too, and stands for the rest of the world.
"""

import itertools
from contextlib import ExitStack

from tests.support.ovn.central import Central
from tests.support.ovn.daemons import Daemons
from tests.support.ovn.machines import Machine, wire
from tests.support.private_servers.base import find_program
from tests.support.private_servers.namespaces import Namespace
from tests.support.waiting import PATIENCE

PHYSNET = "physnet1"
EXTERNAL_IPV4, OUTSIDE_IPV4 = "198.51.100.0/24", "198.51.100.1"
EXTERNAL_IPV6, OUTSIDE_IPV6 = "2001:db8:e::/64", "2001:db8:e::1"


class Lab:
    """`hosts` are names, and `gateways` those of them that offer to be gateways (all, if None)."""

    def __init__(self, hosts=("a", "b"), gateways=None, authority=None):
        self._names, self._authority = hosts, authority
        self._gateways = hosts if gateways is None else gateways
        self._cables = itertools.count()

    def __enter__(self):
        for program in "ovn-controller", "ovs-vswitchd", "ethtool", "busybox":
            find_program(program)
        with ExitStack() as on_failure:
            held = self.held = on_failure.enter_context(ExitStack())
            self._switches = Namespace(held)
            for bridge in "underlay", "external":
                self._switches.ip(f"link add {bridge} up type bridge mcast_snooping 0")
            self.central = held.enter_context(Central(self._authority))
            self.outside = Machine(held)
            self.connect(self.outside, "eth0", "external")
            self.outside.ip(f"address add {OUTSIDE_IPV4}/24 dev eth0")
            self.outside.ip(f"address add {OUTSIDE_IPV6}/64 dev eth0")
            self.hosts = {
                name: Host(self, name, f"192.0.2.{number}", name in self._gateways)
                for number, name in enumerate(self._names, 1)
            }
            for name in self.hosts:
                self.central.sbctl("wait-until", "chassis", name)
                self.hosts[name].vsctl("wait-until", "bridge", "br-int")
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.held.close()

    def connect(self, namespace, name, bridge):
        """Give the namespace a link of that name to "underlay" or "external"."""
        far_end = f"cable{next(self._cables)}"
        wire(namespace, name, self._switches, far_end)
        self._switches.ip(f"link set {far_end} master {bridge}")

    def outside_on_vlan(self, tag):
        """Another machine on the external network, with that tag and no address yet."""
        switch, machine = Switch(self.held), Machine(self.held)  # the kernel may have no VLANs
        self.connect(switch.namespace, "trunk", "external")
        switch.add_bridge("br0", "trunk")
        wire(switch.namespace, "access", machine, "eth0")
        switch.vsctl("add-port", "br0", "access", f"tag={tag}")
        return machine

    def settle(self):
        """Return once every host has the flows for what the northbound database holds now."""
        self.central.nbctl("--wait=hv", "sync")


class Switch:
    """Open vSwitch in a namespace of its own. `ovsdb_connection` is its database."""

    def __init__(self, held):
        self.namespace = Namespace(held)
        self.daemons = Daemons(held, self.namespace)
        self.ovsdb_connection = f"unix:{self.daemons.folder}/db.sock"
        self.daemons.start_database("db", "openvswitch/vswitch")
        self.vsctl("--no-wait", "init")
        self.daemons.start("vswitchd", "ovs-vswitchd", "--disable-system", "--pidfile")

    def vsctl(self, *words):
        return self.daemons.run("ovs-vsctl", f"--timeout={PATIENCE:.0f}", *words)

    def add_bridge(self, bridge, link):
        # Or the kernel, which sees the link's packets too, would answer ARP with the wrong MAC.
        self.namespace.ip(f"link set {link} arp off")
        self.vsctl(
            *f"add-br {bridge} -- set bridge {bridge} datapath_type=netdev".split(),
            *f"-- add-port {bridge} {link}".split(),
        )


class Host(Switch):
    """A chassis whose system-id and hostname are `name`. Other hosts reach it at `address`."""

    def __init__(self, lab, name, address, gateway):
        super().__init__(lab.held)
        self.name, self.address, self._held = name, address, lab.held
        self._taps = itertools.count()
        for link, bridge in ("underlay", "br-phy"), ("external", "br-ex"):
            lab.connect(self.namespace, link, link)
            self.add_bridge(bridge, link)
        self.namespace.ip(f"address add {address}/24 dev br-phy")
        self.namespace.ip("link set br-phy up")
        self.configure(
            {
                "system-id": name,
                "hostname": name,
                "ovn-remote": lab.central.sockets["sb"],
                "ovn-encap-type": "geneve",
                "ovn-monitor-all": "true",  # or a port may be bound before its ACLs have come
                "ovn-encap-ip": address,
                "ovn-bridge-datapath-type": "netdev",
                "ovn-bridge-mappings": f"{PHYSNET}:br-ex",
            }
            | ({"ovn-cms-options": "enable-chassis-as-gw"} if gateway else {})
        )
        self.daemons.start("controller", "ovn-controller")

    def configure(self, external_ids):
        settings = (f'external_ids:{key}="{value}"' for key, value in external_ids.items())
        self.vsctl("set", "open", ".", *settings)

    def plug(self, port_id, mac):
        """A new guest on that logical port. It has no address yet."""
        guest = Machine(self._held)
        guest.tap = f"guest{next(self._taps)}"
        wire(self.namespace, guest.tap, guest, "eth0")
        self.namespace.ip(f"link set {guest.tap} arp off")
        guest.ip(f"link set eth0 down address {mac}")  # its link-local address follows the MAC
        guest.ip("link set eth0 up")
        self.vsctl(
            *f"add-port br-int {guest.tap} -- set interface {guest.tap}".split(),
            f"external_ids:iface-id={port_id}",
        )
        return guest

    def wait_for_flows(self, guest):
        self.vsctl("wait-until", "interface", guest.tap, "external_ids:ovn-installed=true")

    def set_cables(self, state):
        """While they are "down", the host is lost to the others and to the outside."""
        for link in "underlay", "external":
            self.namespace.ip(f"link set {link} {state}")
