"""Lets long work share a process whose green threads are never preempted.

Until `enable` is called, as on ordinary threads, nothing here has any effect.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")

SLICE_SECONDS = 0.002
_IDLE_ROUND_SECONDS = 0.0001  # a round of the event loop that is this short had nothing to do


class _Slice:
    """The time since the event loop last made a round, counted from the first look at it."""

    def __init__(self) -> None:
        from eventlet import hubs, patcher

        self._hub = hubs.get_hub()
        self._native_id = patcher.original("_thread").get_ident
        self._home = self._native_id()
        self._began: float | None = None
        self._looker, self._looking_since = 0, 0.0  # the thread that looked last
        self.resting, self.queueing = threading.Lock(), threading.Lock()

    def is_spent(self) -> bool:
        if self._native_id() != self._home:
            return False
        now, thread = time.perf_counter(), threading.get_ident()
        if self._began is None or thread != self._looker:
            self._looker, self._looking_since = thread, now
        if self._began is None:
            self._began = now
            self._hub.schedule_call_global(0, self._end)
        return now - self._began > SLICE_SECONDS and thread not in _uninterrupted

    def is_spent_by_caller(self) -> bool:
        """Or a short job would queue with the long ones, just for running in a busy round."""
        return self.is_spent() and time.perf_counter() - self._looking_since > SLICE_SECONDS / 2

    def _end(self) -> None:
        self._began = None


_slice: _Slice | None = None
_uninterrupted: set[int] = set()


def enable() -> None:
    """It needs `green.patch()`."""
    global _slice
    _slice = _Slice()


def pause() -> None:
    """Call it often in long work. Once the slice is spent, it lets the other threads run.

    Long jobs then go on one at a time, so together they delay the rest by one slice a round.
    """
    if _slice and _slice.is_spent_by_caller():
        with _slice.resting:
            now = time.perf_counter()
            deadline = now + SLICE_SECONDS
            while now < deadline:
                before = now
                time.sleep(0)
                now = time.perf_counter()
                if now - before < _IDLE_ROUND_SECONDS:
                    break
        _slice.is_spent()  # begins the next


def defer() -> None:
    """Call it before a short job. Once the slice is spent, the job waits for the next round."""
    if _slice and _slice.is_spent():
        time.sleep(0)
        _slice.is_spent()


def trickle() -> None:
    """As `defer`, for jobs that may come in any number. They go on at one for each round."""
    if _slice and (_slice.is_spent() or _slice.queueing.locked()):
        with _slice.queueing:
            time.sleep(0)


def paced(items: Iterable[T], every: int = 100) -> Iterator[T]:
    """The same items, with a `pause` now and then."""
    rest = iter(items)
    while some := list(islice(rest, every)):
        yield from some
        pause()


class PacedList(list[T]):
    def __iter__(self) -> Iterator[T]:
        return paced(super().__iter__())


class PacedDict(dict[K, T]):
    def values(self) -> Any:
        return PacedList(super().values())

    def items(self) -> Any:
        return PacedList(paced(super().items()))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """No pause takes effect in this thread meanwhile, since others wait for what it holds."""
    thread = threading.get_ident()
    outermost = thread not in _uninterrupted
    _uninterrupted.add(thread)
    try:
        yield
    finally:
        if outermost:
            _uninterrupted.discard(thread)
