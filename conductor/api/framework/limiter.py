"""How much of a conductor one project may have at a time.

A request is charged the memory that its kind may need, and then the size of its reply until the
client has read it. Each kind has its own queue, so a project's lists do not hold up its creates.
"""

from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto

from hostler.runtime.fair_semaphore import FairSemaphore, Permit

_KIB, _MIB = 2**10, 2**20
_DECODED_BYTES_PER_BYTE = 16


class Load(Enum):
    LIST = auto()  # a read of many things
    SINGLE = auto()  # a read of one thing, or a change in a transaction of its own
    BATCHED = auto()  # it mostly waits, for a group commit or for another service
    TRANSFER = auto()  # an image's data


_COSTS = {
    Load.LIST: 16 * _MIB,
    Load.SINGLE: 4 * _MIB,
    Load.BATCHED: 64 * _KIB,
    Load.TRANSFER: 2 * _MIB,
}


class Limiter:
    def __init__(self) -> None:
        what = "requests of this project or client"
        self._shares = {
            # A list keeps one of the database's 32 connections for as long as it runs.
            Load.LIST: FairSemaphore(what, 64 * _MIB, capacity=192 * _MIB, most_running=12),
            Load.SINGLE: FairSemaphore(what, 32 * _MIB, capacity=128 * _MIB),
            Load.BATCHED: FairSemaphore(what, 48 * _MIB, capacity=192 * _MIB),
            Load.TRANSFER: FairSemaphore(what, 32 * _MIB, capacity=128 * _MIB),
        }

    def take(self, load: Load, owner: Hashable, body_bytes: int) -> Permit:
        cost = _COSTS[load]
        if load is Load.BATCHED:
            cost += _DECODED_BYTES_PER_BYTE * body_bytes
        else:
            cost = max(cost, _DECODED_BYTES_PER_BYTE * body_bytes)
        return self._shares[load].take(owner, cost)


def only_waits(permit: Permit) -> None:
    """For a request that has made its change, and now awaits another service."""
    permit.linger(_COSTS[Load.BATCHED])


class HeldReply:
    """A reply that keeps its request's permit until it is sent, or the connection is closed."""

    def __init__(self, chunks: Iterable[bytes], permit: Permit) -> None:
        self._chunks, self._permit = chunks, permit

    def __iter__(self) -> Iterator[bytes]:
        with self._permit:
            yield from self._chunks

    def close(self) -> None:
        self._permit.end()
