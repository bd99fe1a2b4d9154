"""Draws networks, routers, groups and servers through the API, and then probes of them."""

from contextlib import suppress
from ipaddress import ip_address
from itertools import pairwise
from typing import NamedTuple

from hostler.cli.client import Refused
from tests.support.ovn import EXTERNAL_IPV4, EXTERNAL_IPV6, OUTSIDE_IPV4, OUTSIDE_IPV6, PHYSNET
from tests.support.projects import Guest

OUTSIDERS = [OUTSIDE_IPV4, OUTSIDE_IPV6, "203.0.113.9", "2001:db8:f::9"]
_PORTS = [22, 80, 81, 443]
_PREFIXES = {
    4: ["10.0.0.0/16", "10.0.0.0/23", "10.0.1.0/24", "10.0.2.0/24", "0.0.0.0/0"],
    6: ["fd00::/16", "fd00::/63", "fd00:0:0:1::/64", "fd00:0:0:2::/64", "::/0"],
}
_REMOTES = {
    4: [*_PREFIXES[4], "10.0.0.8/30", EXTERNAL_IPV4, "203.0.113.0/24"],
    6: [*_PREFIXES[6], "fd00::8/126", "2001:db8::/32"],
}


class Probe(NamedTuple):
    source: Guest | str
    destination: str
    protocol: str
    port: int | None


class Drawing:
    """What the API refuses, such as a router on two subnets that overlap, is left out."""

    def __init__(self, project, random, other=None):
        """With `other`, that project has some of the servers, and some have two NICs."""
        self._project, self._random, self._other = project, random, other
        self.nics = {}  # by server
        self._public = project.provider_network(PHYSNET, external=True)
        for cidr, start in (EXTERNAL_IPV4, "198.51.100.10"), (EXTERNAL_IPV6, "2001:db8:e::10"):
            pool = {"start": start, "end": str(ip_address(start) + 100)}
            project.subnet(self._public, cidr, allocation_pools=[pool])
        networks = [self._network(number) for number in range(random.randint(2, 4))]
        routers = [self._router() for _ in range(random.randint(1, 3))]
        for network in networks:
            router = random.choice(routers)
            for subnet in network["subnets"] if self._chance(0.9) else ():
                with suppress(Refused):
                    project.join(router, subnet_id=subnet["id"])
        self._link(routers)
        self._groups = [project.group(egress=self._chance(0.8)) for _ in range(3)]
        for _ in range(random.randint(6, 20)):
            with suppress(Refused):
                self._rule()
        places = [*networks, *networks, self._public]
        self.guests = [self._guest(n, random.choice(places), networks) for n in range(8)]
        self.floating_ips = []
        for guest in self.guests:
            with suppress(Refused):
                if self._chance(0.5):
                    floating = project.create(
                        "floatingip",
                        floating_network_id=self._public["id"],
                        port_id=guest.port["id"],
                        project_id=guest.port["project_id"],
                    )
                    self.floating_ips.append(floating["floating_ip_address"])
        ports = [guest.port for guest in self.guests]
        for kind, some in ("network", networks), ("router", routers), ("port", ports):
            if self._chance(0.15):
                project.update(kind, random.choice(some), admin_state_up=False)

    def probe(self):
        choice = self._random.choice
        fixed = [address for guest in self.guests for address in self._addresses(guest)]
        protocol = choice(["tcp", "tcp", "udp", "icmp"])
        service = protocol, None if protocol == "icmp" else choice(_PORTS)
        while True:
            if self._chance(0.2):
                source = choice(OUTSIDERS)
                own = [source]
                destination = choice(
                    [a for a in fixed if fixed.count(a) == 1] + 3 * self.floating_ips
                )
            else:
                source = choice(self.guests)
                own = self._addresses(source)
                destination = choice([*fixed, *2 * self.floating_ips, *OUTSIDERS])
            if destination not in own and (":" in destination) in [":" in each for each in own]:
                return Probe(source, destination, *service)

    def _addresses(self, guest):
        return [fixed["ip_address"] for port in self.nics[guest.id] for fixed in port["fixed_ips"]]

    def _chance(self, probability):
        return self._random.random() < probability

    def _network(self, number):
        number = 0 if self._chance(0.15) else number
        ipv6 = [f"fd00:0:0:{number}::/64"] if self._chance(0.5) else []
        return self._project.network(f"10.0.{number}.0/24", *ipv6)

    def _router(self):
        gateway = {"network_id": self._public["id"], "enable_snat": self._chance(0.75)}
        fields = {"external_gateway_info": gateway} if self._chance(0.8) else {}
        return self._project.create("router", **fields)

    def _link(self, routers):
        """Neighbours get a network between them, and routes through each other."""
        project, routes = self._project, {router["id"]: {} for router in routers}
        for number, pair in enumerate(pairwise(routers)):
            starts = {4: f"10.9.{number}.", 6: f"fd09:{number}::"}
            link = project.network(
                f"{starts[4]}0/24", f"{starts[6]}/64", subnet={"gateway_ip": None}
            )
            for router, own, other in zip(pair, "12", "21", strict=True):
                addresses = [{"ip_address": start + own} for start in starts.values()]
                project.join(router, port_id=project.port(link, fixed_ips=addresses)["id"])
                for version, start in starts.items():
                    for prefix in self._random.sample(
                        _PREFIXES[version], self._random.randint(0, 2)
                    ):
                        routes[router["id"]][prefix] = start + other
        for router in routers:
            table = [{"destination": d, "nexthop": n} for d, n in routes[router["id"]].items()]
            project.update("router", router, routes=table)

    def _rule(self):
        choice = self._random.choice
        version, protocol = (
            choice([4, 4, 6]),
            choice([None, None, "tcp", "6", "udp", "icmp", "gre"]),
        )
        low = high = None
        if protocol == "icmp":
            low, high = choice([(None, None), (8, None), (8, 0), (8, 1), (128, None), (0, None)])
        elif protocol in ("tcp", "6", "udp") and self._chance(0.7):
            low, high = sorted([choice(_PORTS), choice(_PORTS)])
        remote = choice(
            [
                {},
                {"remote_ip_prefix": choice(_REMOTES[version])},
                {"remote_group_id": choice(self._groups)["id"]},
            ]
        )
        self._project.rule(
            choice(self._groups),
            protocol,
            direction=choice(["ingress", "ingress", "ingress", "egress"]),
            ethertype=f"IPv{version}",
            port_range_min=low,
            port_range_max=high,
            **remote,
        )

    def _guest(self, number, network, others):
        owner = self._other if self._other and self._chance(0.4) else self._project
        ports = [self._port(owner, number, network)]
        if self._other and self._chance(0.4):
            second = self._random.choice([each for each in others if each is not network])
            ports.append(self._port(owner, number, second))
        guest = owner.boot(f"guest-{number}", *ports)
        self.nics[guest.id] = ports
        return guest

    def _port(self, owner, number, network):
        random, fields = self._random, {}
        if self._chance(0.15):
            fields["port_security_enabled"] = False
        else:
            fields["groups"] = random.sample(self._groups, random.choice([0, 1, 1, 2, 2, 2, 3]))
            if self._chance(0.15):
                fields["allowed_address_pairs"] = [{"ip_address": random.choice(_REMOTES[4])}]
        if subnets := network["subnets"]:
            starts = (ip_address(subnet["cidr"].partition("/")[0]) for subnet in subnets)
            fields["fixed_ips"] = [{"ip_address": str(start + 8 + number)} for start in starts]
        if owner is self._other and fields.get("groups"):
            fields["groups"] = [owner.group()]
            owner.rule(fields["groups"][0], remote_ip_prefix=random.choice(_REMOTES[4]))
        return self._project.port(network, project_id=owner.id, **fields)
