"""Which hosts' names pass a test. No two hosts share a name, so only keeping answers saves work."""

from collections.abc import Callable, Hashable

import numpy as np

from scheduler.fleet.columns import Mask

_MOST_KEPT = 256


class NameTests:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Mask] = {}

    def column(self, names: list[str], key: Hashable, predicate: Callable[[str], bool]) -> Mask:
        """`names` may only grow, at its end."""
        column = self._kept.pop(key, np.zeros(0, np.bool_))
        if new := names[len(column) :]:
            column = np.concatenate([column, np.array([predicate(name) for name in new], np.bool_)])
        if len(self._kept) >= _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = column
        return column
