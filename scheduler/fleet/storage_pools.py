"""What is claimed and booked of each file system that hosts share. No I/O and no clock."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from hostler.model.allocations import Amounts, Claim
from hostler.model.hosts import Host
from scheduler.fleet.columns import Ints
from scheduler.fleet.timeline import OPEN_ENDED, Entry, Profile, Window, earliest
from scheduler.grouping import add_count

UNLIMITED = np.iinfo(np.int64).max // 2


class _Pool:
    def __init__(self, code: int) -> None:
        self.code = code
        self.capacities: dict[str, int] = {}  # by host
        self.hosts: tuple[str, ...] = ()
        self.capacity = self.claimed = 0
        self._disks: Counter[Entry] = Counter()
        self._profile = Profile()

    def count(self, disk: Entry, sign: int) -> None:
        was_there = disk in self._disks
        add_count(self._disks, disk, sign)
        # A server that moves in the pool has two claims on one disk.
        if disk.booked or was_there != (disk in self._disks):
            self._profile.count(disk, sign)

    def booked(self, window: Window) -> int:
        return self._profile.rise(window)[0].disk_mb

    def free(self, window: Window) -> int:
        return self.capacity - self.claimed - self.booked(window)

    def first_clash(self, disk_mb: int, window: Window) -> float | None:
        free = Amounts(disk_mb=self.capacity - self.claimed)
        return self._profile.first_excess(window, free, Amounts(disk_mb=disk_mb))


class StoragePools:
    """A pool has one capacity, the lowest of its hosts', for the claims on all of them."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._rows = rows
        self._pools: dict[str, _Pool] = {}
        self._of_row: dict[int, _Pool] = {}
        self._claimed: Counter[int] = Counter()  # by row
        self._disks: defaultdict[str, Counter[Entry]] = defaultdict(Counter)  # by host
        self._codes: Ints = np.zeros(0, np.int64)
        self._window = OPEN_ENDED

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
                if pool.capacities.get(host.name) != host.capacity.disk_mb:
                    pool.capacities[host.name] = host.capacity.disk_mb
                    resized.add(pool)
        for each in filter(None, resized):
            each.capacity, each.hosts = (
                min(each.capacities.values(), default=0),
                tuple(each.capacities),
            )
            self._codes = np.zeros(0, np.int64)

    def claim(self, row: int, disk_mb: int) -> None:
        if pool := self._of_row.get(row):
            pool.claimed += disk_mb
            self._claimed[row] += disk_mb

    def count(self, entry: Entry, sign: int) -> None:
        """A leased server's disk, which is the same on any host of a pool."""
        claim = entry.claim
        anywhere = Claim(claim.server_id, "", Amounts(disk_mb=claim.amounts.disk_mb))
        disk = Entry("", anywhere, entry.start, entry.end)
        add_count(self._disks[claim.host], disk, sign)
        if pool := self._pool_of(claim.host):
            pool.count(disk, sign)

    @contextmanager
    def during(self, window: Window) -> Iterator[None]:
        """Show each pool at its peak over this window, and not over all the time to come."""
        former, self._window = self._window, window
        try:
            yield
        finally:
            self._window = former

    def first_clash(self, claims: Iterable[Claim], window: Window) -> float | None:
        """The first instant at which their pools could not hold these as well."""
        needs: Counter[_Pool] = Counter()
        for claim in claims:
            if pool := self._pool_of(claim.host):
                needs[pool] += claim.amounts.disk_mb
        return earliest(pool.first_clash(need, window) for pool, need in needs.items())

    def hosts_sharing_with(self, name: str) -> tuple[str, ...]:
        """The hosts that see its guests' disks, itself among them, if any other does."""
        pool = self._pool_of(name)
        return pool.hosts if pool and len(pool.hosts) > 1 else ()

    def is_overdrawn(self, name: str, window: Window) -> bool:
        """Whether the host's pool has promised more than it holds, at an instant of the window."""
        pool = self._pool_of(name)
        return pool is not None and pool.free(window) < 0

    def overdrawn_with(self, names: Iterable[str], window: Window) -> set[str]:
        """All the hosts of those overdrawn pools that one of these hosts is in."""
        pools = filter(None, set(map(self._pool_of, names)))
        return {name for pool in pools if pool.free(window) < 0 for name in pool.hosts}

    # Columns, with an entry for each host of the fleet

    def codes(self) -> Ints:
        """Equal for the hosts of one pool, and 0 for a host that shares its disk with no other."""
        if len(self._codes) != len(self._rows):
            self._codes = np.zeros(len(self._rows), np.int64)
            for pool in self._pools.values():
                if len(pool.hosts) > 1:
                    self._codes[[self._rows[name] for name in pool.hosts]] = pool.code
        return self._codes

    def capacity(self) -> Ints:
        return self._column(UNLIMITED, (pool.capacity for pool in self._pools.values()))

    def free(self) -> Ints:
        pools, window = self._pools.values(), self._window
        return self._column(UNLIMITED, (p.free(window) for p in pools))

    def booked(self) -> Ints:
        return self._column(0, (pool.booked(self._window) for pool in self._pools.values()))

    def code_of(self, name: str) -> int:
        return int(self.codes()[self._rows[name]]) if self._pools and name in self._rows else 0

    def _column(self, unpooled: int, values: Iterable[int]) -> Ints:
        column: Ints = np.array([unpooled, *values], np.int64).clip(min=0)[self.codes()]
        return column

    def _pool_of(self, name: str) -> _Pool | None:
        return self._of_row.get(self._rows.get(name, -1))

    def _pool(self, storage: str | None) -> _Pool | None:
        if storage is not None and storage not in self._pools:
            self._pools[storage] = _Pool(len(self._pools) + 1)
        return None if storage is None else self._pools[storage]

    def _transfer(self, name: str, former: _Pool | None, pool: _Pool | None) -> None:
        row = self._rows[name]
        if former:
            self.claim(row, -self._claimed[row])
            del former.capacities[name], self._of_row[row]
        if pool:
            self._of_row[row] = pool
        for disk in self._disks[name].elements():
            for each, sign in ((former, -1), (pool, 1)):
                if each:
                    each.count(disk, sign)
