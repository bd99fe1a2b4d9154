"""The hosts' timelines, and the fleet as it looks over a stretch of time.

Rules know nothing of time. They are shown each host at its peak over the window in question,
which for a plain boot is all the time to come.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import astuple, replace

from hostler.model.hosts import Host
from hostler.model.resources import Amounts, Claim
from scheduler.fleet import Fleet
from scheduler.leases import timeline
from scheduler.leases.timeline import FOREVER, OPEN_ENDED, Load, Piece, Window


class Calendar:
    def __init__(self, fleet: Fleet, hosts: Iterable[Host]) -> None:
        self._fleet = fleet
        self.hosts = {host.name: host for host in hosts}  # as the ledger has them
        self._by_lease: dict[str, list[Piece]] = {}
        self._by_host: dict[str, dict[str, list[Piece]]] = {}  # and then by lease
        self._bookings: Counter[str] = Counter()  # by host
        self.ends: dict[float, Counter[str]] = {}  # the hosts on which something ends then

    def of_lease(self, lease_id: str) -> list[Piece]:
        return self._by_lease.get(lease_id, [])

    def bookings_of(self, lease_id: str) -> list[Piece]:
        return [piece for piece in self.of_lease(lease_id) if piece.booked]

    def claims_of(self, lease_id: str) -> list[Piece]:
        return [piece for piece in self.of_lease(lease_id) if not piece.booked]

    def on_host(self, name: str) -> list[Piece]:
        return [piece for some in self._by_host.get(name, {}).values() for piece in some]

    def leases_on(self, names: Iterable[str]) -> set[str]:
        return {id_ for name in names for id_ in self._by_host.get(name, ())}

    def is_booked(self, name: str) -> bool:
        return name in self._bookings

    def put(self, lease_id: str, pieces: list[Piece]) -> set[str]:
        """In place of the lease's others. Returns the hosts that `show` must be told of."""
        former = self._by_lease.pop(lease_id, [])
        for piece in former:
            self._count(piece, -1)
            if (here := self._by_host.get(piece.claim.host)) is not None:
                here.pop(lease_id, None)
                if not here:
                    del self._by_host[piece.claim.host]
        for piece in pieces:
            self._count(piece, 1)
            self._by_host.setdefault(piece.claim.host, {}).setdefault(lease_id, []).append(piece)
        if pieces:
            self._by_lease[lease_id] = pieces
        return {piece.claim.host for piece in (*former, *pieces)}

    def change(self, lease_id: str, pieces: list[Piece], taken: Collection[Claim] = ()) -> None:
        """As `put`, with the claims that were stored just now, and shown at once."""
        self.take(taken)
        self.show(self.put(lease_id, pieces))

    def take(self, taken: Collection[Claim]) -> None:
        """Claims that were stored just now."""
        for claim in taken:
            host = self.hosts[claim.host]
            used, held = Load(host.used, host.held).plus(claim)
            count = host.claims + 1
            self.hosts[host.name] = replace(host, used=used, held=held, claims=count)
        self.show({claim.host for claim in taken})

    def share_disk(self, claim: Claim, sign: int = 1) -> None:
        """For a claim that is about to be taken, on disks that its storage pool holds already."""
        host = self.hosts[claim.host]
        shared = host.shared_disk_mb + sign * claim.amounts.disk_mb
        self.hosts[host.name] = replace(host, shared_disk_mb=shared)

    @contextmanager
    def supposing(self, pieces: Mapping[str, list[Piece]]) -> Iterator[None]:
        """As if these leases had these pieces."""
        former = {lease_id: self.of_lease(lease_id) for lease_id in pieces}
        self._put_all(pieces)
        try:
            yield
        finally:
            self._put_all(former)

    def show(self, names: Iterable[str]) -> None:
        """Bring the fleet up to date with these hosts."""
        self._show({name: self._load(name, OPEN_ENDED) for name in names if name in self.hosts})

    @contextmanager
    def during(self, window: Window) -> Iterator[None]:
        """The caller undoes all that it plans, and changes no piece meanwhile."""
        names = set(self._bookings)
        if not window.at_once:
            names.update(n for end, some in self.ends.items() if end <= window.start for n in some)
        loads = {name: self._load(name, window) for name in names if name in self.hosts}
        usual = {name: self._load(name, OPEN_ENDED) for name in loads}
        self._show({name: load for name, load in loads.items() if load != usual[name]})
        try:
            with self._fleet.pools.during(window):
                yield
        finally:
            self._show({name: usual[name] for name in loads if loads[name] != usual[name]})

    def first_clash(self, claims: Collection[Claim], window: Window) -> float | None:
        """The first instant of the window at which their hosts could not hold these as well."""
        clashes = (
            timeline.first_clash(self.hosts[name], self.on_host(name), window, some)
            if name in self.hosts
            else window.start
            for name, some in by_host(claims).items()
        )
        in_pools = self._fleet.pools.first_clash(claims, window)
        return min((at for at in (*clashes, in_pools) if at is not None), default=None)

    def could_claim(self, claims: Collection[Claim]) -> bool:
        """Beside the claims that there are, whatever is booked."""
        if self._fleet.pools.first_clash(claims, None) is not None:
            return False
        hosts = ((self.hosts[name], some) for name, some in by_host(claims).items())
        return all(timeline.holds(h, Load(h.used, h.held), some) for h, some in hosts)

    def short_of_disk(self, names: Iterable[str], window: Window) -> set[str]:
        """Those of these hosts that have promised more disk than they, or their pools, have."""
        return {
            name
            for name in self.hosts.keys() & set(names)
            if self._load(name, window).used.disk_mb > self.hosts[name].capacity.disk_mb
            or self._fleet.pools.is_overdrawn(name, window)
        }

    def are_well(self, claims: Iterable[Claim], even_if_disabled: bool = False) -> bool:
        hosts = (self.hosts.get(claim.host) for claim in claims)
        return all(h and h.up and (even_if_disabled or not h.disabled) for h in hosts)

    def _put_all(self, pieces: Mapping[str, list[Piece]]) -> None:
        self.show({name for lease_id, some in pieces.items() for name in self.put(lease_id, some)})

    def _load(self, name: str, window: Window) -> Load:
        host = self.hosts[name]
        if window.at_once and name not in self._bookings:
            return Load(host.used, host.held)
        return timeline.peak(host, self.on_host(name), window)

    def _show(self, loads: Mapping[str, Load]) -> None:
        shown = []
        for name, (used, held) in loads.items():
            host = self.hosts[name]
            self._fleet.booked.pop(name, None)
            if used is not host.used or held is not host.held:
                more = zip(astuple(used), astuple(host.used), strict=True)
                self._fleet.booked[name] = Amounts(*(max(0, a - b) for a, b in more))
                host = replace(host, used=used, held=held)
            shown.append(host)
        self._fleet.update(shown)
        self._fleet.pools.update(self.hosts[name] for name in loads)  # they find their own peaks

    def _count(self, piece: Piece, sign: int) -> None:
        name = piece.claim.host
        if not piece.disk_stays:
            self._fleet.pools.count(piece.claim, piece.start, piece.end, sign)
        if piece.booked:
            _add(self._bookings, name, sign)
        if piece.end != FOREVER:
            _add(self.ends.setdefault(piece.end, Counter()), name, sign)
            if not self.ends[piece.end]:
                del self.ends[piece.end]


def by_host(claims: Iterable[Claim]) -> dict[str, list[Claim]]:
    found: defaultdict[str, list[Claim]] = defaultdict(list)
    for claim in claims:
        found[claim.host].append(claim)
    return found


def _add(counts: Counter[str], name: str, sign: int) -> None:
    counts[name] += sign
    if not counts[name]:
        del counts[name]
