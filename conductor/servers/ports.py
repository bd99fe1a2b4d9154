"""Gives the servers of a batch of requests their NICs: a MAC, and an address from each range."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from random import Random
from typing import NamedTuple

from conductor.servers.validate import CreateRequest
from hostler.ledger.servers import addresses
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict, Invalid, Recovering
from hostler.model.guest_specs import Nic
from hostler.model.networking.addresses import Address, address_of, number_of
from hostler.model.networking.declared import AddressRange, DeclaredNetwork
from hostler.model.recovery import Recovery

_MAC_CURSOR = "mac"
_MAC_PREFIX = b"\xfa"  # unicast, and locally administered
_MAC_BYTES = 5
_MACS = 1 << 8 * _MAC_BYTES
# Guests that the ledger has yet to adopt may have any address that it takes to be free.
_RECOVERING = {
    Recovery.RESTORED: "The cloud was restored from a backup, and gives no address until an admin "
    "has run `hostler audit --repair`.",
    Recovery.REWOUND: "The cloud's database has lost its last writes, and is being repaired. No "
    "server can be created until every host has reported its guests or is forced down.",
}


class _AddressRequest(NamedTuple):
    """For an address from one range."""

    nic: int
    network: DeclaredNetwork
    range: AddressRange
    fixed: int | None

    @property
    def pool(self) -> str:
        return f"{self.network.id}/{self.range.first.version}"


Offer = list[tuple[_AddressRequest, int]]  # one server's addresses


class PortAllocator:
    """Only `take` holds anything, so a request that is refused after its offer leaves no trace.

    Each search goes on from where the last one ended. An address that has just been freed is
    therefore the last to be given again, when neighbours' ARP caches have forgotten it.
    """

    def __init__(
        self, tx: Transaction, networks: Mapping[str, DeclaredNetwork], random: Random
    ) -> None:
        self._tx, self._networks, self._random = tx, networks, random
        self._taken: set[int] = set()  # by this batch, and not yet in the ledger
        self._cursors: dict[str, int] = {}
        self._full: set[str] = set()

    def offers(self, request: CreateRequest) -> list[Offer]:
        """One for each server that there are addresses for. Raises if those are too few."""
        wants = list(self._wants(request)) if request.networks else []
        recovery = self._tx.recovery
        if recovery is Recovery.REWOUND or (recovery and wants):
            raise Recovering(_RECOVERING[recovery])
        if not wants:
            return [[]] * request.max_count
        spoken_for = self._fixed(wants)
        needs = Counter(want.pool for want in wants if want.fixed is None)
        pools = {want.pool: want for want in wants if want.pool in needs}
        free = {name: self._free(want, spoken_for) for name, want in pools.items()}
        offers: list[Offer] = []
        drawn: Counter[str] = Counter()
        while len(offers) < request.max_count:
            offer: Offer = []
            for want in wants:
                number = want.fixed or next(free[want.pool], None)
                if number is None:
                    if len(offers) >= request.min_count:
                        return offers
                    raise _too_few(want, needs[want.pool] * request.min_count, drawn[want.pool])
                drawn[want.pool] += want.fixed is None
                spoken_for.add(number)
                offer.append((want, number))
            offers.append(offer)
        return offers

    def take(self, request: CreateRequest, offer: Offer) -> tuple[Nic, ...]:
        if not request.networks:
            return ()
        given: list[list[str]] = [[] for _ in request.networks]
        for want, number in offer:
            given[want.nic].append(f"{address_of(number)}/{want.range.prefix_length}")
            self._taken.add(number)
            if want.fixed is None:
                self._cursors[want.pool] = number + 1
        return tuple(
            Nic(network_id=network_id, mac=self._next_mac(), addresses=tuple(some))
            for network_id, some in zip(request.networks, given, strict=True)
        )

    def store_cursors(self) -> None:
        for name, number in self._cursors.items():
            addresses.move_cursor(self._tx, name, number)

    def _wants(self, request: CreateRequest) -> Iterator[_AddressRequest]:
        for nic, (network_id, fixed) in enumerate(zip_longest(request.networks, request.fixed_ips)):
            network = self._networks[network_id]
            if fixed and not any(one.offers(fixed) for one in network.ranges):
                raise _not_offered(network, fixed)
            for one in network.ranges:
                number = number_of(fixed) if fixed and one.offers(fixed) else None
                yield _AddressRequest(nic, network, one, number)

    def _fixed(self, wants: list[_AddressRequest]) -> set[int]:
        numbers: set[int] = set()
        for number in (want.fixed for want in wants if want.fixed):
            if number in numbers:
                raise Invalid(f"fixed_ip: {address_of(number)} is asked for twice.")
            unheld = addresses.unheld(self._tx, range(number, number + 1))
            if number in self._taken or not any(unheld):
                raise Conflict(f"fixed_ip: {address_of(number)} is already in use.")
            numbers.add(number)
        return numbers

    def _free(self, want: _AddressRequest, spoken_for: set[int]) -> Iterator[int]:
        if want.pool in self._full:  # else each refusal of a batch would read the whole range
            return
        numbers, kept_back = want.range.numbers, want.range.kept_back
        start = self._cursors.get(want.pool) or addresses.cursor(self._tx, want.pool) or 0
        start = start if start in numbers else numbers.start
        full = True
        for part in (range(start, numbers.stop), range(numbers.start, start)):
            for number in addresses.unheld(self._tx, part):
                if number not in self._taken and number not in kept_back:
                    full = False
                    if number not in spoken_for:
                        yield number
        if full:
            self._full.add(want.pool)

    def _next_mac(self) -> str:
        """MACs are counted, and so never repeat. A random start keeps two clouds apart.

        Each millisecond skips one, so a ledger that has lost its last commits is past theirs.
        """
        cursor = self._cursors.get(_MAC_CURSOR) or addresses.cursor(self._tx, _MAC_CURSOR)
        then, count = divmod(cursor or self._random.randrange(_MACS), _MACS)
        clock = max(then, int(self._tx.now * 1000))  # conductors' clocks differ a little
        self._cursors[_MAC_CURSOR] = clock * _MACS + (count + 1) % _MACS
        return (_MAC_PREFIX + ((count + clock) % _MACS).to_bytes(_MAC_BYTES)).hex(":")


def _too_few(want: _AddressRequest, needed: int, free: int) -> Conflict:
    return Conflict(
        f"The network {want.network.name} has too few addresses: {needed} needed, "
        f"and {free} free of the {want.range.size} in {want.range}."
    )


def _not_offered(network: DeclaredNetwork, address: Address) -> Invalid:
    ranges = " and ".join(map(str, network.ranges))
    gives = f"{ranges}, less its gateway and DNS servers" if ranges else "no addresses"
    return Invalid(f"fixed_ip: {address} cannot be had; the network {network.name} gives {gives}.")
