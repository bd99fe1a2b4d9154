"""The image properties of the servers that hold claims on each host."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from scheduler.fleet.columns import Ints

Property = tuple[str, str]


class Residents:
    """Sparse, since users choose the properties and most are on few hosts."""

    def __init__(self) -> None:
        self._by_row: defaultdict[int, Counter[Property]] = defaultdict(Counter)
        self._by_property: dict[Property, dict[int, int]] = {}

    def add(self, row: int, properties: Iterable[Property], count: int) -> None:
        here = self._by_row[row]
        for one in properties:
            rows = self._by_property.setdefault(one, {})
            rows[row] = here[one] = here[one] + count
            if not here[one]:
                del rows[row], here[one]
            if not rows:
                del self._by_property[one]

    def set(self, row: int, counts: Mapping[Property, int]) -> None:
        change = Counter(counts)
        change.subtract(self._by_row[row])
        for one, count in change.items():
            self.add(row, [one], count)

    def column(self, one: Property, size: int) -> Ints:
        column, rows = np.zeros(size, np.int64), self._by_property.get(one, {})
        column[np.fromiter(rows, np.int64)] = np.fromiter(rows.values(), np.int64)
        return column
