"""The ledger as one caller may see it. A trace reads nothing else, so it can give nothing away."""

from collections.abc import Callable, Collection
from enum import Enum
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, NamedTuple

from conductor.networking.reach.trail import Subject
from hostler.ledger import hosts, servers
from hostler.ledger.networking import reach, resources
from hostler.ledger.networking.resources import R, Resources
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict
from hostler.model.networking.addresses import Address
from hostler.model.networking.networks import Network, NetworkType
from hostler.model.networking.ports import FLOATING_IP, ROUTER_GATEWAY, ROUTER_INTERFACE, Port
from hostler.model.networking.resources import Resource
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.networking.security_groups import SecurityGroup, SecurityGroupRule
from hostler.model.networking.subnets import Subnet
from hostler.model.servers import Server
from hostler.runtime import timeslice

MOST_STEPS = 20_000  # of one question. Each look at a row, a route or an address pair is one
OF_ROUTERS = (ROUTER_GATEWAY, ROUTER_INTERFACE)


class Hidden(Enum):
    """There may be something there, and the caller is not told whether there is."""

    HIDDEN = "hidden"


HIDDEN = Hidden.HIDDEN


class Viewer(NamedTuple):
    """What the caller is told."""

    may_see: Callable[[Subject], bool]
    may_see_host_down: Callable[[Server], bool]
    why_pending: Callable[[Resource], str | None]


class Rows:
    """Each row is read when it is first needed. Addresses are looked for in `project_id`."""

    def __init__(self, db: Reader, project_id: str, viewer: Viewer, has_ovn: bool) -> None:
        self.has_ovn = has_ovn
        self._db, self._project_id = db, project_id
        self._viewer, self._may_see = viewer, viewer.may_see
        self._read: dict[tuple[str, ...], list[Any]] = {}
        self._servers: dict[str, Server | None] = {}
        self._left = MOST_STEPS

    def spend(self, steps: int) -> None:
        timeslice.pause()
        self._left -= steps
        if self._left < 0:
            raise Conflict(f"That would read more than {MOST_STEPS:,} rules, routes and ports.")

    def network(self, port: Port) -> Network:
        return self._having(resources.networks, "id", port.network_id)[0]

    def leads_outside(self, network: Network) -> bool:
        """In a simulated cloud, any external network stands for one that does."""
        is_physical = network.network_type is not NetworkType.GENEVE
        return is_physical or (network.external and not self.has_ovn)

    def subnet(self, subnet_id: str) -> Subnet:
        return self._having(resources.subnets, "id", subnet_id)[0]

    def subnets(self, network: Network) -> list[Subnet]:
        return self._having(resources.subnets, "network_id", network.id)

    def port(self, port_id: str | None) -> Port | None:
        found = self._having(resources.ports, "id", port_id)
        return found[0] if found and self._may_see_port(found[0]) else None

    def port_at(self, network: Network, address: Address) -> Port | Hidden | None:
        """Only a network's owner learns that an address is free."""
        port_id = reach.holder(self._db, network, address)
        found = self._having(resources.ports, "id", port_id)
        if found and found[0].network_id == network.id:
            return self.port(port_id) or HIDDEN
        return None if self._may_see(network) else HIDDEN

    def ports_with(self, address: Address) -> list[Port]:
        """Those of the project's servers, on any network."""
        ids = reach.holders_in_project(self._db, self._project_id, address, self._left)
        return [port for port in map(self.port, ids) if port and port.server_id]

    def port_with_pair(self, network: Network, address: Address) -> Port | None:
        """One of the project's that is allowed to use this address beside its own."""
        found = self._once(
            ("pairs", network.id),
            lambda most: reach.ports_with_pairs(self._db, self._project_id, network.id, most),
        )
        self.spend(sum(len(port.allowed_address_pairs) for port in found))
        return next((p for p in found if pair_covers(p, address) and self._may_see(p)), None)

    def server(self, port: Port) -> Server | None:
        id_ = port.server_id or ""
        if id_ not in self._servers:
            self._servers[id_] = servers.get_many(self._db, [id_]).get(id_)
        found = self._servers[id_]
        return found if found and self._may_see(found) else None

    def ports_of_server(self, server: Server) -> list[Port]:
        """In the order of its NICs."""
        return [port for nic in server.nics if (port := self.port(nic.port_id))]

    def router(self, router_id: str | None) -> Router | None:
        found = self._having(resources.routers, "id", router_id)
        return next((r for r in found if self._may_see(r) or self._shows_nothing(r)), None)

    def ports_of_router(self, router: Router) -> list[Port]:
        found = self._having(resources.ports, "device_id", router.id)
        return [port for port in found if port.device_owner in OF_ROUTERS]

    def floating_ips(self, column: str, value: str) -> list[FloatingIp]:
        return self._visible(resources.floating_ips, column, value)

    def group(self, group_id: str) -> SecurityGroup | None:
        return next(iter(self._visible(resources.security_groups, "id", group_id)), None)

    def rules(self, group: SecurityGroup) -> list[SecurityGroupRule]:
        return self._having(resources.security_group_rules, "security_group_id", group.id)

    def groups_with(self, address: Address, groups: Collection[SecurityGroup]) -> set[str]:
        """The ids of those in which some port may use this address, on whichever network.

        An allowed address pair counts, unless it is for every address.
        """
        found = reach.groups_with(self._db, address, [group.id for group in groups])
        for id_ in {group.id for group in groups} - found:
            members = self._once(("members", id_), partial(reach.members_with_pairs, self._db, id_))
            self.spend(sum(len(port.allowed_address_pairs) for port in members))
            if any(p.prefixlen and address in p for port in members for p in _pairs(port)):
                found.add(id_)
        return found

    def first_with_host_down(self, server_ids: Collection[str | None]) -> Server | None:
        found = servers.get_many(self._db, {id_ for id_ in server_ids if id_}).values()
        told = [server for server in found if self._viewer.may_see_host_down(server)]
        named = hosts.get_many(self._db, {server.host for server in told if server.host})
        down = {host.name for host in named.values() if not host.up}
        return next((server for server in told if server.host in down), None)

    def first_pending(self) -> tuple[Resource, str] | None:
        """One of the caller's that has been read and has a change not yet in OVN, and why."""
        read = [each for some in self._read.values() for each in some]
        declared = {each.id for each in read if isinstance(each, Network) and each.is_declared}
        for each in read:
            is_on_ovn = getattr(each, "network_id", each.id) not in declared
            if is_on_ovn and (why := self._viewer.why_pending(each)) and self._may_see(each):
                return each, why
        return None

    def _shows_nothing(self, router: Router) -> bool:
        """Whether it and all that it joins belong to no project, as `hostler up` makes them."""
        if router.project_id or router.routes:
            return False
        return not any(self.network(port).project_id for port in self.ports_of_router(router))

    def _may_see_port(self, port: Port) -> bool:
        """That of a router or a floating IP goes with its device."""
        if port.device_owner in OF_ROUTERS:
            return self.router(port.device_id) is not None
        if port.device_owner == FLOATING_IP:
            return bool(self.floating_ips("id", port.device_id))
        return self._may_see(port)

    def _visible(self, table: Resources[R], column: str, value: str | None) -> list[R]:
        return [each for each in self._having(table, column, value) if self._may_see(each)]

    def _having(self, table: Resources[R], column: str, value: str | None) -> list[R]:
        if value is None:
            return []
        return self._once(
            (table.kind, column, value),
            lambda most: reach.first_having(self._db, table, column, value, most),
        )

    def _once(self, key: tuple[str, ...], read: Callable[[int], list[R]]) -> list[R]:
        if key not in self._read:
            self._read[key] = read(self._left + 1)
        self.spend(len(self._read[key]))
        return self._read[key]


def pair_covers(port: Port, address: Address) -> bool:
    return any(address in prefix for prefix in _pairs(port))


def _pairs(port: Port) -> list[IPv4Network | IPv6Network]:
    return [ip_network(pair.ip_address, strict=False) for pair in port.allowed_address_pairs]
