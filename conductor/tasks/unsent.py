"""Keeping the conductor's queues short while the broker or the schedulers are away."""

from collections.abc import Hashable, Iterable

from hostler.model.guests import ServerCommand
from hostler.model.servers import Server

_MOST = 50_000


def key_of(item: Server | ServerCommand) -> Hashable:
    """Equal for two that stand for the same message."""
    if isinstance(item, ServerCommand):
        return item.server_id, item.host, item.generation, False
    return item.id, item.addressee, item.generation, bool(item.move and item.move.aborting)


class Unsent:
    """Which messages wait to be sent. Re-sending would otherwise queue each again and again."""

    def __init__(self) -> None:
        self._keys: set[Hashable] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def admit(self, key: Hashable) -> bool:
        """False if it waits already, or too many do. Its row will call for it again."""
        if key in self._keys or len(self._keys) >= _MOST:
            return False
        self._keys.add(key)
        return True

    def forget(self, keys: Iterable[Hashable]) -> None:
        self._keys.difference_update(keys)
