"""The leases that wait in line: by project in the order of arrival, and by what they ask for."""

from bisect import bisect_left, insort
from collections.abc import Hashable

import msgspec

from hostler.model.leases import Lease, LeaseState

Turn = tuple[float, str]  # a lease's arrival, and its id


def turn_of(lease: Lease) -> Turn:
    return lease.created_at, lease.id


def ask_of(lease: Lease) -> Hashable:
    """Equal for leases that fit wherever the other does, for as long."""
    if lease.state is LeaseState.SUSPENDED or lease.preemptions:  # its past binds or bars hosts
        return lease.id
    alike = lease.project_id, lease.group_id, lease.count, lease.terms.preemptible, lease.spec
    return msgspec.json.encode(alike)


class Queues:
    def __init__(self) -> None:
        self.by_project: dict[str, list[Turn]] = {}
        self.by_ask: dict[int, dict[str, None]] = {}  # ids
        self.asks: dict[str, int] = {}  # by id
        self._numbers: dict[Hashable, int] = {}
        self._next_number = 0

    def add(self, lease: Lease) -> None:
        number = self._numbers.setdefault(ask_of(lease), self._next_number)
        self._next_number += 1
        self.asks[lease.id] = number
        self.by_ask.setdefault(number, {})[lease.id] = None
        insort(self.by_project.setdefault(lease.project_id, []), turn_of(lease))

    def remove(self, lease: Lease) -> None:
        number = self.asks.pop(lease.id)
        del self.by_ask[number][lease.id]
        if not self.by_ask[number]:
            del self.by_ask[number], self._numbers[ask_of(lease)]
        line = self.by_project[lease.project_id]
        del line[bisect_left(line, turn_of(lease))]
        if not line:
            del self.by_project[lease.project_id]
