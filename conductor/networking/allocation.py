"""Gives ports their MACs and fixed IPs, for one request or for a batch of them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import ip_network
from random import Random
from typing import Any, NamedTuple

from conductor.networking.free_addresses import (
    MACS,
    FreeAddresses,
    autoconfigured_ip,
    free_macs,
    numbers_of,
    pools_text,
)
from hostler.ledger.networking import allocation, ports, resources
from hostler.ledger.records import grouped
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict, Invalid, Recovering
from hostler.model.ids import time_ordered_id
from hostler.model.networking.addresses import Address, address_of, number_of, usable_numbers
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import FixedIp, Port
from hostler.model.networking.subnets import Subnet
from hostler.model.recovery import Recovery

_MAC_CURSOR = "mac"
_RANDOM_ID_BITS = 42
_prefix_of = lru_cache(4096)(ip_network)  # a bulk create tries each address on each subnet
# Guests that the ledger has yet to adopt may have any address that it takes to be free.
_RECOVERING = {
    Recovery.RESTORED: "The cloud was restored from a backup, and gives no address until an admin "
    "has run `hostler audit --repair`.",
    Recovery.REWOUND: "The cloud's database has lost its last writes, and is being repaired. No "
    "server can be created until every host has reported its guests or is forced down.",
}


class IpRequest(NamedTuple):
    """With neither a subnet nor an address, it is for any address of that version."""

    subnet_id: str | None = None
    ip_address: Address | None = None
    ip_version: int = 4


class PortRequest(NamedTuple):
    network: Network
    fixed_ips: Sequence[IpRequest] | None = None  # None is for one of each version
    mac_address: str | None = None  # in lower case
    outside_pools: bool = False  # whether it may name such an address, as the gateway's is
    autoconfigures: bool = True  # whether it also gets an address on each SLAAC subnet


class _Address(NamedTuple):
    subnet: Subnet
    number: int | None  # None if it follows from the MAC
    found_by: FreeAddresses | None = None


class Offer(NamedTuple):
    """What one port would get."""

    request: PortRequest
    addresses: list[_Address]


class PortAllocator:
    """Only `take` holds anything, so a request that is refused after its offer leaves no trace.

    It checks no policy and no quota. It reads a network's subnets once, so make it after they
    have been written.
    """

    def __init__(self, tx: Transaction, random: Random) -> None:
        self._tx, self._random = tx, random
        self._networks: dict[str, Network] = {}
        self.subnets: dict[str, Subnet] = {}  # of the networks that it has read, by id
        self._subnets_of: dict[str, list[Subnet]] = {}  # by their network's id
        self._searches: dict[str, FreeAddresses] = {}  # by their cursor's name
        self._macs: Iterator[tuple[str, int]] | None = None
        # What this batch has taken, which the ledger may not have yet.
        self._taken: set[tuple[str, int]] = set()
        self._taken_macs: set[tuple[str, str]] = set()  # each with its network's id
        self._cursors: dict[str, int] = {}
        self._new: list[Port] = []

    def load(self, networks: Iterable[Network]) -> None:
        """Read all the networks of a batch in three statements, and not in three for each."""
        new = {network.id: network for network in networks if network.id not in self._networks}
        if not new:
            return
        found = [
            subnet
            for subnet in resources.subnets.having(self._tx, "network_id", new)
            if subnet.allocation_pools or not new[subnet.network_id].is_declared  # else retired
        ]
        self._networks |= new
        self.subnets |= {subnet.id: subnet for subnet in found}
        self._subnets_of |= grouped(((subnet.network_id, subnet) for subnet in found), new)
        pooled = (((s.network_id, s.ip_version), s) for s in found if not s.is_autoconfigured)
        self._begin_searches(
            {allocation.cursor_name(*key): some for key, some in grouped(pooled).items()}
        )

    def subnets_of(self, network: Network) -> list[Subnet]:
        self.load([network])
        return self._subnets_of[network.id]

    def create(self, request: PortRequest, **fields: Any) -> Port:
        """Offer, take and store one port."""
        port = self.take(self.offer(request), **fields)
        self.store()
        return port

    def offer(self, request: PortRequest) -> Offer:
        return self.offers([request])[0][0]

    def offers(
        self, requests: Sequence[PortRequest], least: int = 1, most: int = 1
    ) -> list[list[Offer]]:
        """Up to `most` sets of ports, each with an offer for each request, as for a server.

        Raises if there are addresses for fewer than `least`. Take what is wanted of them before
        asking for more.
        """
        self.load(request.network for request in requests)
        wants = [self._wants(request) for request in requests]
        recovery = self._tx.recovery
        if recovery is Recovery.REWOUND or (recovery and any(wants)):
            raise Recovering(_RECOVERING[recovery])
        if not requests:
            return [[]] * most
        spoken_for = self._require_free(requests, wants, least)
        if spoken_for or any(request.mac_address for request in requests):
            most = 1
        needs = Counter(want for some in wants for want in some if isinstance(want, FreeAddresses))
        free = {search: search.apart_from(self._taken) for search in needs}
        drawn: Counter[FreeAddresses] = Counter()

        def draw(search: FreeAddresses) -> _Address:
            for number, subnet in free[search]:
                if (search.scope, number) not in spoken_for:
                    spoken_for.add((search.scope, number))
                    drawn[search] += 1
                    return _Address(subnet, number, search)
            network = self._networks[search.subnets[0].network_id]
            raise search.too_few(network, needs[search] * least, drawn[search])

        offers: list[list[Offer]] = []
        try:
            while len(offers) < most:
                given = [[w if isinstance(w, _Address) else draw(w) for w in one] for one in wants]
                offers.append(list(map(Offer, requests, given)))
        except Conflict:
            if len(offers) < least:
                raise
        return offers

    def take(self, offer: Offer, **fields: Any) -> Port:
        """`fields` are the port's others, `project_id` among them. `store` writes it."""
        network, now = offer.request.network, self._tx.now
        mac = offer.request.mac_address or self._next_mac(network)
        self._taken_macs.add((mac, network.id))
        # The position keeps the ports of one transaction in the order of their requests.
        entropy = len(self._taken_macs) << _RANDOM_ID_BITS
        defaults: dict[str, Any] = {
            "id": time_ordered_id(now, entropy | self._random.getrandbits(_RANDOM_ID_BITS)),
            "port_security_enabled": network.port_security_enabled,
            "created_at": now,
            "updated_at": now,
        }
        fixed_ips = self.take_addresses(offer, mac)
        port = Port(
            network_id=network.id, mac_address=mac, fixed_ips=fixed_ips, **defaults | fields
        )
        self._new.append(port)
        return port

    def take_addresses(self, offer: Offer, mac: str) -> tuple[FixedIp, ...]:
        """For a port that exists, which the caller saves."""
        scope, fixed_ips = ports.scope_of(offer.request.network), []
        for subnet, number, search in offer.addresses:
            if number is None:
                fixed_ips.append(autoconfigured_ip(subnet, mac))
                continue
            self._taken.add((scope, number))
            if search:
                self._cursors[search.cursor_name] = number + 1
            fixed_ips.append(FixedIp(subnet.id, str(address_of(number))))
        return tuple(fixed_ips)

    def store(self, amended: Collection[Port] = ()) -> None:
        """`amended` are all that it has taken, if the caller has since set other fields."""
        if self._new:
            ports.add(self._tx, amended or self._new, self._networks)
        allocation.move_cursors(self._tx, self._cursors)
        self._new, self._cursors = [], {}

    def _wants(self, request: PortRequest) -> list[_Address | FreeAddresses]:
        """For each of the port's addresses, the address or the search that will find it."""
        if request.network.is_retired:
            raise Conflict(f"The network {request.network.label} is no longer declared.")
        subnets = self._subnets_of[request.network.id]
        wants: list[_Address | FreeAddresses] = []
        if request.fixed_ips is None:
            names = (allocation.cursor_name(request.network.id, version) for version in (4, 6))
            wants += [self._searches[name] for name in names if name in self._searches]
        elif not request.fixed_ips:
            return []
        named = [self._want(request, one, subnets) for one in request.fixed_ips or ()]
        derived = [_Address(subnet, None) for subnet in subnets if subnet.is_autoconfigured]
        return [
            *wants,
            *(want for want in named if want not in derived),
            *(want for want in derived if request.autoconfigures or want in named),
        ]

    def _want(
        self, request: PortRequest, wanted: IpRequest, subnets: list[Subnet]
    ) -> _Address | FreeAddresses:
        network = request.network
        if wanted.subnet_id:
            subnets = [subnet for subnet in subnets if subnet.id == wanted.subnet_id]
            if not subnets:
                raise Invalid(f"The network {network.label} has no subnet {wanted.subnet_id}.")
        if wanted.ip_address:
            return _named_address(request, wanted.ip_address, subnets)
        if wanted.subnet_id and subnets[0].is_autoconfigured:
            return _Address(subnets[0], None)
        version = subnets[0].ip_version if wanted.subnet_id else wanted.ip_version
        search = self._searches.get(allocation.cursor_name(network.id, version))
        if search is None:
            raise Invalid(f"The network {network.label} has no IPv{version} subnet.")
        if not wanted.subnet_id or search.subnets == subnets:
            return search
        name = allocation.cursor_name(wanted.subnet_id, version)
        if name not in self._searches:
            self._begin_searches({name: subnets})
        return self._searches[name]

    def _begin_searches(self, subnets_by_cursor: dict[str, list[Subnet]]) -> None:
        cursors = allocation.get_cursors(self._tx, [_MAC_CURSOR, *subnets_by_cursor])
        if self._macs is None:  # a random start keeps two clouds apart
            start = cursors.get(_MAC_CURSOR) or self._random.randrange(MACS)
            self._macs = free_macs(self._tx, start)
        new = {
            name: FreeAddresses(
                self._tx, ports.scope_of(self._networks[some[0].network_id]), some, name
            )
            for name, some in subnets_by_cursor.items()
        }
        pages = [search.begin_at(cursors.get(name, 0)) for name, search in new.items()]
        held = allocation.held(self._tx, [page for page in pages if page])
        for search in new.values():
            search.begin_with(held)
        self._searches |= new

    def _require_free(
        self,
        requests: Sequence[PortRequest],
        wants: list[list[_Address | FreeAddresses]],
        least: int,
    ) -> set[tuple[str, int]]:
        """Of the MACs and addresses that are asked for by name. Returns those addresses."""
        macs = [(each.mac_address, each.network.id) for each in requests if each.mac_address]
        if not (macs or any(each.fixed_ips for each in requests)):
            return set()
        stored = allocation.held_macs(self._tx, [mac for mac, _ in macs])
        for pair in macs:
            if macs.count(pair) * least > 1 or pair in stored or pair in self._taken_macs:
                raise Conflict(f"mac_address: {pair[0]} is already in use.").named(
                    "MacAddressInUse"
                )
        named = Counter(
            (ports.scope_of(request.network), want.number)
            for request, some in zip(requests, wants, strict=True)
            for want in some
            if isinstance(want, _Address) and want.number
        )
        held = allocation.held(self._tx, [(scope, range(n, n + 1)) for scope, n in named])
        for key, times in named.items():
            if times * least > 1:
                raise Invalid(f"fixed_ip: {address_of(key[1])} is asked for twice.")
            if key in held or key in self._taken:
                in_use = Conflict(f"fixed_ip: {address_of(key[1])} is already in use.")
                raise in_use.named("IpAddressAlreadyAllocated")
        return set(named)

    def _next_mac(self, network: Network) -> str:
        assert self._macs  # an offer has loaded a network
        mac, self._cursors[_MAC_CURSOR] = next(
            pair for pair in self._macs if (pair[0], network.id) not in self._taken_macs
        )
        return mac


def _named_address(request: PortRequest, address: Address, subnets: list[Subnet]) -> _Address:
    network, number, mac = request.network, number_of(address), request.mac_address
    # The rest of a declared network is the operator's.
    anywhere = request.outside_pools and not network.is_declared
    for subnet in subnets:
        if address not in (cidr := _prefix_of(subnet.cidr)):
            continue
        if subnet.is_autoconfigured and not (anywhere and str(address) == subnet.gateway_ip):
            if mac and autoconfigured_ip(subnet, mac).ip_address == str(address):
                return _Address(subnet, None)
            raise Invalid(
                f"fixed_ip: {address} cannot be had; on {cidr}, an address follows from the MAC."
            )
        allowed = [usable_numbers(cidr)] if anywhere else map(numbers_of, subnet.allocation_pools)
        if any(number in numbers for numbers in allowed):
            return _Address(subnet, number)
    gives = " and ".join(subnet.cidr for subnet in subnets) if anywhere else pools_text(subnets)
    raise Invalid(
        f"fixed_ip: {address} cannot be had; the network {network.label} gives "
        f"{gives or 'no addresses'}."
    )
