"""A connection's first packet and its reply, as `ovn-trace` follows them through OVN's flows.

ovn-trace has no memory, so this plays three parts for it. It answers ARP and neighbour discovery
from a table. It tells ovn-trace which packets are replies. And it undoes SNAT, by tracing a reply
afresh from the router where conntrack would have. Real traffic checks those three elsewhere.
"""

import re
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from conductor.ovn.mapping.values import router_name, router_port_name
from tests.integration.ovn.agreement.drawing import OUTSIDERS

OUTSIDE, _OUTSIDE_MAC = "outside", "02:00:00:00:00:01"
_EVENTS = re.compile(
    r"""^\s*ingress\(dp=.*inport="(?P<inport>[^"]+)"\)
    | ^\s*egress\(dp=.*outport="(?P<outport>[^"]+)"\)
    | ^\s*ct_[sd]nat\w*\(ip[46]\.(?P<field>src|dst)=(?P<address>[^)]+)\)
    | ^\s*(?P<unsnat>\d+\.\ lr_in_unsnat)
    | ^\s*eth\.src\ =\ (?P<mac>[0-9a-f:]{17});
    | (?:^\s*eth\.dst\ =|MAC\ binding\ to)\ (?P<to_mac>[0-9a-f:]{17})
    | /\*\ output\ to\ "(?P<output>[^"]+)",\ type\ "(?:localnet)?"
    | ^\s*(?P<refused>arp|nd_ns|icmp[46](?:_error)?|tcp_reset)$""",
    re.MULTILINE | re.VERBOSE,
)


class Arrival(NamedTuple):
    end: str  # a server's id, or OUTSIDE
    source: str
    destination: str
    last_mac: str


class Tracer:
    def __init__(self, central, project, nics):
        self._central, self._nics, self.output = central, nics, ""
        ports = project.call("GET", "/ports")["ports"]
        self._ports = {port["id"]: port for port in ports}
        self._subnets = {each["id"]: each for each in project.call("GET", "/subnets")["subnets"]}
        (self._public,) = project.call("GET", "/networks", **{"router:external": True})["networks"]
        self._localnet = f"localnet-{self._public['id']}"
        self._gateways = {p["device_id"]: p for p in ports if p["device_owner"].endswith("gateway")}
        self._holders = {
            (port["network_id"], fixed["ip_address"]): port
            for port in ports
            for fixed in port["fixed_ips"]
        }
        for each in project.call("GET", "/floatingips")["floatingips"]:
            key = each["floating_network_id"], each["floating_ip_address"]
            self._holders[key] = self._gateways[each["router_id"]]
        for address in OUTSIDERS[:2]:
            self._holders[self._public["id"], address] = {"mac_address": _OUTSIDE_MAC}
        self._tell_routers_their_neighbours()

    def connect(self, probe):
        """Where the first packet arrives, if its reply finds the sender. Otherwise None."""
        self.output, self._probe, self._before_snat = "", probe, {}
        destination = probe.destination
        if isinstance(probe.source, str):
            sender, source = OUTSIDE, probe.source
            there = self._from_outside(source, destination, self._entrance(destination), False)
        else:
            sender = probe.source.id
            source = self._route(sender, destination)[1]
            there = self._from_guest(sender, source, destination, False)
        if there is None:
            return None
        if there.end == OUTSIDE:
            back = self._from_outside(there.destination, there.source, there.last_mac, True)
        else:
            back = self._from_guest(there.end, there.destination, there.source, True)
        return there if back and back[:3] == (sender, destination, source) else None

    def _address(self, port_id, like):
        fixed_ips = self._ports[port_id]["fixed_ips"]
        return next(each for each in fixed_ips if (":" in each["ip_address"]) == (":" in like))

    def _entrance(self, address):
        """The MAC of what has it on the external network, or of the router that it is behind."""
        if holder := self._holders.get((self._public["id"], address)):
            return holder["mac_address"]
        (port,) = (port for (_, each), port in self._holders.items() if each == address)
        gateway_ip = self._subnets[self._address(port["id"], address)["subnet_id"]]["gateway_ip"]
        router_id = self._holders.get((port["network_id"], gateway_ip), {}).get("device_id")
        return self._gateways.get(router_id, {}).get("mac_address")

    def _from_outside(self, source, destination, mac, is_reply):
        return mac and self._trace(self._localnet, _OUTSIDE_MAC, mac, source, destination, is_reply)

    def _route(self, server_id, destination):
        """The port, its address and the next hop: of the first NIC on link, or else the first."""
        on_link, routed = [], []
        for port in self._nics[server_id]:
            for fixed in port["fixed_ips"]:
                subnet = self._subnets[fixed["subnet_id"]]
                if ip_address(destination) in ip_network(subnet["cidr"]):
                    on_link.append((port, fixed["ip_address"], destination))
                elif subnet["ip_version"] == ip_address(destination).version:
                    routed.append((port, fixed["ip_address"], subnet["gateway_ip"]))
        return [*on_link, *routed][0]

    def _from_guest(self, server_id, source, destination, is_reply):
        port, _, next_hop = self._route(server_id, destination)
        if holder := self._holders.get((port["network_id"], next_hop)):
            macs = port["mac_address"], holder["mac_address"]
            return self._trace(port["id"], *macs, source, destination, is_reply)
        return None

    def _trace(self, inport, last_mac, to_mac, source, destination, is_reply):
        output = self._run(inport, last_mac, to_mac, source, destination, is_reply)
        now, ends, router_port = {"src": source, "dst": destination}, [], None
        for event in _EVENTS.finditer(output):
            router_port = (event["inport"] or event["outport"] or router_port).removeprefix("cr-")
            last_mac, to_mac = event["mac"] or last_mac, event["to_mac"] or to_mac
            if event["refused"]:
                return None
            if event["output"]:
                ends.append(event["output"])
            if event["field"] == "src" and not is_reply:
                self._before_snat[router_port, event["address"]] = now["src"]
            if event["field"]:
                now[event["field"]] = event["address"]
            if is_reply and event["unsnat"] and (router_port, now["dst"]) in self._before_snat:
                inner = self._before_snat.pop((router_port, now["dst"]))
                mac = self._ports[router_port.removeprefix("lrp-")]["mac_address"]
                return self._trace(router_port, _OUTSIDE_MAC, mac, now["src"], inner, True)
        for end in ends:
            server_id = self._ports.get(end, {}).get("device_id")
            nics = self._nics.get(server_id, [])
            if any(each["ip_address"] == now["dst"] for p in nics for each in p["fixed_ips"]):
                return Arrival(server_id, now["src"], now["dst"], last_mac)
        if self._localnet in ends and to_mac == _OUTSIDE_MAC:
            return Arrival(OUTSIDE, now["src"], now["dst"], last_mac)
        return None

    def _run(self, inport, from_mac, to_mac, source, destination, is_reply):
        version, protocol = ip_address(source).version, self._probe.protocol
        if protocol == "icmp":
            kind = {4: (8, 0), 6: (128, 129)}[version][is_reply]
            service = f"icmp{version}.type == {kind} && icmp{version}.code == 0"
        else:
            client, server = ("dst", "src") if is_reply else ("src", "dst")
            service = f"{protocol}.{client} == 40000 && {protocol}.{server} == {self._probe.port}"
        packet = (
            f'inport == "{inport}" && eth.src == {from_mac} && eth.dst == {to_mac} && ip.ttl == 12 '
            f"&& ip{version}.src == {source} && ip{version}.dst == {destination} && {service}"
        )
        states = 64 * ["--ct=est,rpl" if is_reply else "--ct=new"]
        database = f"--db={self._central.sockets['sb']}"
        output = self._central.daemons.run(
            "ovn-trace", database, "--no-friendly-names", *states, packet
        )
        assert "ingress(" in output, output
        self.output += f"{output}\n"
        return output

    def _tell_routers_their_neighbours(self):
        words = []
        for port in self._ports.values():
            if not port["device_owner"].startswith("network:router"):
                continue
            name = f"external_ids:name={router_name(port['device_id'])}"
            datapath = self._central.sbctl("--bare", "--columns=_uuid", "find", "datapath", name)
            for (network_id, address), holder in self._holders.items():
                if datapath and network_id == port["network_id"] and holder is not port:
                    words += ["--", "create", "mac_binding", f"datapath={datapath}"]
                    words += [f"logical_port={router_port_name(port['id'])}", f'ip="{address}"']
                    words += [f'mac="{holder["mac_address"]}"']
        if words:
            self._central.sbctl(*words)
