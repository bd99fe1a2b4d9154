"""The fleet as NumPy columns, and the read-only view of them that rules get."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from hostler.model.hosts import Host
from hostler.model.resources import Amounts

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Scores = NDArray[np.float64]

# Indexes into `Hosts.free`, `capacity`, `total` and `largest`, in the order of Amounts' fields.
CPU, MEMORY, DISK = range(3)

# All columns share one table, so that a subset of hosts costs one gather.
_FREE, _CAPACITY, _TOTAL = slice(0, 3), slice(3, 6), slice(6, 9)
_FAILED_BUILDS, _DISABLED, _HEARD, _FORCED_DOWN, _ZONE, _COLUMNS = range(9, 15)

_LONGEST_JOURNAL = 65_536


class Fleet:
    """A host keeps its row for as long as this object lives."""

    def __init__(self, hosts: Iterable[Host], default_zone: str) -> None:
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        self.zones: dict[str, int] = {}
        self.largest: tuple[int, ...] = (0, 0, 0)
        self._default_zone = default_zone
        self._table: Ints = np.zeros((_COLUMNS, 0), np.int64)
        self._journal: list[int] = []  # rows, in the order in which they changed
        self._forgotten = 0
        self.everyone = Hosts(self, self._table.view(), slice(None))
        self.update(hosts)

    def __len__(self) -> int:
        return len(self.names)

    def subset(self, rows: Sequence[int] | Ints) -> "Hosts":
        index = np.asarray(rows, np.int64)
        return Hosts(self, self._table.take(index, axis=1), index)

    def column_of(self, values: Mapping[str, int]) -> Ints:
        """Values by host name as a column, with 0 for the other hosts."""
        column = np.zeros(len(self), np.int64)
        for name, value in values.items():
            if (row := self.rows.get(name)) is not None:
                column[row] = value
        return column

    def update(self, hosts: Iterable[Host]) -> None:
        """Take these hosts as the ledger has them, adding those that are new."""
        ordered = sorted(hosts, key=lambda host: host.id)
        if not ordered:
            return
        for host in ordered:
            if host.name not in self.rows:
                self.rows[host.name] = len(self.names)
                self.names.append(host.name)
        added = len(self) - self._table.shape[1]
        if added:
            self._table = np.pad(self._table, ((0, 0), (0, added)))
            self.everyone = Hosts(self, self._table.view(), slice(None))
        rows = [self.rows[host.name] for host in ordered]
        columns = np.array([self._values(host) for host in ordered], np.int64).T
        resized = added or (self._table[_CAPACITY, rows] != columns[_CAPACITY]).any()
        self._table[:, rows] = columns
        self._note(rows)
        if resized:
            self.largest = tuple(self._table[_CAPACITY].max(axis=1).tolist())
            self._forget(len(self._journal))  # any score may rest on `largest`

    def claim(self, row: int, amounts: Amounts, count: int = 1) -> None:
        """Take amounts that are free. A negative count undoes that."""
        table = self._table
        for resource, amount in enumerate(astuple(amounts)):
            table[resource, row] -= count * amount
        self._note((row,))

    @property
    def version(self) -> int:
        return self._forgotten + len(self._journal)

    def changed_since(self, version: int) -> list[int] | None:
        """Rows, perhaps repeated; or None if anything may have changed."""
        return self._journal[version - self._forgotten :] if version >= self._forgotten else None

    def _note(self, rows: Iterable[int]) -> None:
        self._journal.extend(rows)
        if len(self._journal) > _LONGEST_JOURNAL:
            self._forget(len(self._journal) - _LONGEST_JOURNAL // 2)

    def _forget(self, count: int) -> None:
        del self._journal[:count]
        self._forgotten += count

    def _values(self, host: Host) -> tuple[int, ...]:
        capacity, used = host.capacity, host.used
        zone = host.inventory.availability_zone or self._default_zone
        return (
            max(0, capacity.cpu_milli - used.cpu_milli),
            max(0, capacity.memory_mb - used.memory_mb),
            max(0, capacity.disk_mb - used.disk_mb),
            *astuple(capacity),
            *astuple(host.inventory.total),
            host.failed_builds,
            host.disabled,
            host.heard,
            host.forced_down,
            self.zones.setdefault(zone, len(self.zones)),
        )


class Hosts:
    """Some hosts, or all, for a rule to read. Every array has one entry for each of them."""

    __slots__ = ("_fleet", "_rows", "_table")

    def __init__(self, fleet: Fleet, table: Ints, rows: Ints | slice) -> None:
        table.setflags(write=False)
        self._fleet, self._table, self._rows = fleet, table, rows

    def __len__(self) -> int:
        return int(self._table.shape[1])

    def free(self, resource: int) -> Ints:
        """Capacity less claims, and at least 0."""
        return self._column(_FREE.start + resource)

    def capacity(self, resource: int) -> Ints:
        """The most that all claims may add up to."""
        return self._column(_CAPACITY.start + resource)

    def total(self, resource: int) -> Ints:
        """What the host really has, whatever the ratios."""
        return self._column(_TOTAL.start + resource)

    def largest(self, resource: int) -> int:
        """The largest capacity in the whole fleet."""
        return self._fleet.largest[resource]

    def failed_builds(self) -> Ints:
        return self._column(_FAILED_BUILDS)

    def enabled(self) -> Mask:
        return np.logical_not(self._column(_DISABLED))

    def forced_down(self) -> Mask:
        return self._column(_FORCED_DOWN) > 0

    def up(self) -> Mask:
        """Heard from, and not forced down."""
        return self._column(_HEARD) > self._column(_FORCED_DOWN)

    def in_zone(self, zone: str) -> Mask:
        mask: Mask = self._column(_ZONE) == self._fleet.zones.get(zone, -1)
        return mask

    def zones(self) -> list[str]:
        names = list(self._fleet.zones)
        return [names[code] for code in self._column(_ZONE).tolist()]

    def named(self, names: Iterable[str]) -> Mask:
        return self.pick(self._fleet.column_of(dict.fromkeys(names, 1))) > 0

    def pick(self, column: Ints) -> Ints:
        """These hosts' entries of a column that covers the whole fleet."""
        picked = column[self._rows]
        picked.setflags(write=False)
        return picked

    def _column(self, number: int) -> Ints:
        column: NDArray[Any] = self._table[number]
        return column
