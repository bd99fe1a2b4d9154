"""Which keys each key refers to, and the other way round."""

from collections import defaultdict
from collections.abc import Sequence

from conductor.ovn.rows import Key


class Relation:
    def __init__(self) -> None:
        self.of: dict[Key, tuple[Key, ...]] = {}
        self.to: defaultdict[Key, set[Key]] = defaultdict(set)
        self._shared: dict[Key, Key] = {}  # most ports refer to the same few

    def set(self, key: Key, targets: Sequence[Key]) -> None:
        for target in self.of.pop(key, ()):
            self.to[target].remove(key)
            if not self.to[target]:
                del self.to[target], self._shared[target]
        if targets:
            self.of[key] = tuple({self._shared.setdefault(each, each) for each in targets})
            for target in targets:
                self.to[target].add(key)
