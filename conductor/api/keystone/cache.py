"""What Keystone said of tokens, for a conductor that has no memcached."""

import threading
from collections.abc import Callable
from time import monotonic

MOST_TOKENS = 10_000


class TokenCache:
    """The middleware's own is unbounded, and reads all its entries for each request."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[float, bytes]] = {}  # oldest first

    def get(self, key: str) -> bytes | None:
        until, value = self._entries.get(key, (0.0, None))
        return value if self._clock() < until else None

    def set(self, key: str, value: bytes, time: int) -> None:
        now, entries = self._clock(), self._entries
        with self._lock:
            entries.pop(key, None)
            entries[key] = (now + time, value)
            while entries:
                oldest = next(iter(entries))
                if len(entries) <= MOST_TOKENS and now < entries[oldest][0]:
                    break
                del entries[oldest]
