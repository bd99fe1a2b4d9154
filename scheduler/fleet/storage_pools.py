"""What is claimed and booked of each file system that hosts share. No I/O and no clock."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from typing import NamedTuple, TypeVar

import numpy as np

from hostler.model.allocations import Claim
from hostler.model.hosts import Host
from scheduler.fleet.columns import Ints

K = TypeVar("K")

UNLIMITED = np.iinfo(np.int64).max // 2

# As a lease's window: a start, an end, and whether claims count even if they are past their end.
Window = tuple[float, float, bool]
_OPEN_ENDED: Window = (-inf, inf, True)


class _Stay(NamedTuple):
    """A leased server's disk. With a start of -inf it is claimed, and otherwise booked."""

    server_id: str
    disk_mb: int
    start: float
    end: float


class _Pool:
    def __init__(self, code: int) -> None:
        self.code = code
        self.capacities: dict[int, int] = {}  # by its hosts' rows
        self.capacity = self.claimed = 0
        self._stays: Counter[_Stay] = Counter()
        self._disk_by_span: Counter[tuple[float, float]] = Counter()
        self._rises: dict[Window, int] = {}

    def count(self, stay: _Stay, number: int) -> None:
        before = self._stays[stay]
        _add(self._stays, stay, number)
        if stay.start == -inf:  # a server that moves in the pool has two claims on one disk
            number = (stay in self._stays) - (before > 0)
        _add(self._disk_by_span, (stay.start, stay.end), number * stay.disk_mb)
        self._rises.clear()

    def rise(self, window: Window) -> int:
        """The most by which its use exceeds its claims. Leases that end may make it negative."""
        if (rise := self._rises.get(window)) is None:
            rise = max(change for _, change in self.changes(window))
            self._rises = {key: self._rises[key] for key in self._rises.keys() & {_OPEN_ENDED}}
            self._rises[window] = rise
        return rise

    def changes(self, window: Window) -> Iterator[tuple[float, int]]:
        """By how much its use differs from its claims, from each instant of the window on."""
        since, until, at_once = window
        if at_once:
            yield since, 0
        steps = Counter({since: 0})
        for (start, end), disk_mb in self._disk_by_span.items():
            if start != -inf:
                if end <= since or start >= until:
                    continue
                steps[max(start, since)] += disk_mb
            if end < until:
                steps[max(end, since)] -= disk_mb
        change = 0
        for at in sorted(steps):
            change += steps[at]
            yield at, change


class StoragePools:
    """A pool has one capacity, the lowest of its hosts', for the claims on all of them."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._rows = rows
        self._pools: dict[str, _Pool] = {}
        self._of_row: dict[int, _Pool] = {}
        self._claimed: Counter[int] = Counter()  # by row
        self._stays: defaultdict[str, Counter[_Stay]] = defaultdict(Counter)  # by host
        self._codes: Ints = np.zeros(0, np.int64)
        self._window = _OPEN_ENDED

    def __len__(self) -> int:
        return len(self._pools)

    def update(self, hosts: Iterable[Host]) -> None:
        """Take these hosts with their claims, and with nothing that is only booked."""
        resized = set()
        for host in hosts:
            row, storage = self._rows[host.name], host.inventory.storage
            if storage is None and row not in self._of_row:
                continue
            former, pool = self._of_row.get(row), self._pool(storage)
            if pool is not former:
                self._transfer(host.name, former, pool)
                resized |= {former, pool}
            if pool:
                self.claim(row, host.used.disk_mb - host.shared_disk_mb - self._claimed[row])
                if pool.capacities.get(row) != host.capacity.disk_mb:
                    pool.capacities[row] = host.capacity.disk_mb
                    resized.add(pool)
        for each in filter(None, resized):
            each.capacity = min(each.capacities.values(), default=0)
            self._codes = np.zeros(0, np.int64)

    def claim(self, row: int, disk_mb: int) -> None:
        if pool := self._of_row.get(row):
            pool.claimed += disk_mb
            self._claimed[row] += disk_mb

    def count(self, claim: Claim, start: float, end: float, sign: int) -> None:
        """A leased server's disk: booked, or with a start of -inf claimed, until `end`."""
        stay = _Stay(claim.server_id, claim.amounts.disk_mb, start, end)
        _add(self._stays[claim.host], stay, sign)
        if pool := self._of_row.get(self._rows.get(claim.host, -1)):
            pool.count(stay, sign)

    @contextmanager
    def during(self, window: Window) -> Iterator[None]:
        """Show each pool at its peak over this window, and not over all the time to come."""
        former, self._window = self._window, window
        try:
            yield
        finally:
            self._window = former

    def first_clash(self, claims: Iterable[Claim], window: Window | None) -> float | None:
        """The first instant at which their pools could not hold these as well.

        With no window, bookings do not count, and the answer is -inf or None.
        """
        needs: Counter[_Pool] = Counter()
        for claim in claims:
            pool = self._of_row.get(self._rows.get(claim.host, -1))
            if pool and claim.amounts.disk_mb:
                needs[pool] += claim.amounts.disk_mb
        clashes = (
            at
            for pool, need in needs.items()
            for at, change in (pool.changes(window) if window else [(-inf, 0)])
            if pool.claimed + change + need > pool.capacity
        )
        return min(clashes, default=None)

    def is_overdrawn(self, name: str, window: Window) -> bool:
        """Whether the host's pool has promised more than it holds, at an instant of the window."""
        pool = self._of_row.get(self._rows.get(name, -1))
        return pool is not None and pool.claimed + pool.rise(window) > pool.capacity

    def overdrawn_with(self, names: Iterable[str], window: Window) -> set[int]:
        """The rows of all the hosts of those overdrawn pools that one of these hosts is in."""
        members = {self._of_row.get(self._rows.get(name, -1)): name for name in names}
        overdrawn = (p for p, name in members.items() if p and self.is_overdrawn(name, window))
        return {row for pool in overdrawn for row in pool.capacities}

    # Columns, with an entry for each host of the fleet

    def codes(self) -> Ints:
        """Equal for the hosts of one pool, and 0 for a host that shares its disk with no other."""
        if len(self._codes) != len(self._rows):
            self._codes = np.zeros(len(self._rows), np.int64)
            for pool in self._pools.values():
                if len(pool.capacities) > 1:
                    self._codes[list(pool.capacities)] = pool.code
        return self._codes

    def capacity(self) -> Ints:
        return self._column(UNLIMITED, (pool.capacity for pool in self._pools.values()))

    def free(self) -> Ints:
        pools, window = self._pools.values(), self._window
        return self._column(UNLIMITED, (p.capacity - p.claimed - p.rise(window) for p in pools))

    def booked(self) -> Ints:
        return self._column(0, (pool.rise(self._window) for pool in self._pools.values()))

    def code_of(self, name: str) -> int:
        return int(self.codes()[self._rows[name]]) if self._pools and name in self._rows else 0

    def _column(self, unpooled: int, values: Iterable[int]) -> Ints:
        column: Ints = np.array([unpooled, *values], np.int64).clip(min=0)[self.codes()]
        return column

    def _pool(self, storage: str | None) -> _Pool | None:
        if storage is not None and storage not in self._pools:
            self._pools[storage] = _Pool(len(self._pools) + 1)
        return None if storage is None else self._pools[storage]

    def _transfer(self, name: str, former: _Pool | None, pool: _Pool | None) -> None:
        row = self._rows[name]
        if former:
            self.claim(row, -self._claimed[row])
            del former.capacities[row], self._of_row[row]
        if pool:
            self._of_row[row] = pool
        for stay, number in self._stays.get(name, {}).items():
            for each, sign in ((former, -1), (pool, 1)):
                if each:
                    each.count(stay, sign * number)


def _add(counts: Counter[K], key: K, number: int) -> None:
    counts[key] += number
    if not counts[key]:
        del counts[key]
