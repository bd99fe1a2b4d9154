"""Bounds the commands of one project that an agent has yet to answer.

An agent has one queue, and so have all results. Whatever a project has in them, the next command
of every other project waits behind.
"""

import math
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from conductor.tasks.handler import Handlers, Resource
from hostler.ledger.ledger import Ledger
from hostler.model.errors import Unavailable
from hostler.runtime import timeslice
from hostler.runtime.batcher import Batcher

MOST_UNANSWERED = 128
# Longer queues make larger, cheaper commits. So a project gets more while no other is active.
MOST_UNANSWERED_ALONE = 768
_ACTIVE_SECONDS = 60.0
# A command that takes longer is in no queue: its host is at work on it.
_SECONDS = 0.5
_POLL_SECONDS = 0.02

_Window = tuple[str, str]  # a project and an agent
_Command = tuple[str, str, int]  # a resource's kind, id and generation


class _Sent(NamedTuple):
    window: _Window
    at: float


class SendWindows:
    """Answers are read from the ledger, since any conductor may have taken them."""

    def __init__(
        self, ledger: Ledger, handlers: Handlers, send: Callable[[Resource], None]
    ) -> None:
        """`send` gets each held resource once `admit` will pass it, and must return at once."""
        self._ledger, self._handlers, self._send = ledger, handlers, send
        self._sent: OrderedDict[_Command, _Sent] = OrderedDict()  # the oldest first
        self._counts: Counter[_Window] = Counter()
        self._held: dict[_Window, deque[Resource]] = {}
        self._released: set[_Command] = set()
        self._last_project: str | None = None
        self._shared_until = -math.inf
        self._stopping = False
        self._guard = threading.Lock()
        self._poller: Batcher[None] = Batcher("send windows", self._poll, MOST_UNANSWERED)

    def admit(self, resource: Resource, agent: str) -> bool:
        """Whether its command may go now. If not, it is held back."""
        command = resource.kind, resource.id, resource.generation
        window = resource.project_id, agent
        with self._guard:
            if command in self._released or self._stopping:
                self._released.discard(command)
                return True
            now = self._ledger.clock()
            self._expire(now)
            if self._last_project not in (None, resource.project_id):
                self._shared_until = now + _ACTIVE_SECONDS
            self._last_project = resource.project_id
            if window not in self._held and self._room(window, now) > 0:
                self._count(command, window, now)
                return True
            if not self._held:
                self._poller.put(None)
            self._held.setdefault(window, deque()).append(resource)
            return False

    def stop(self) -> None:
        """All that is held back goes."""
        with self._guard:
            self._stopping = True
        self._poller.stop()
        self._release()

    def _poll(self, _: list[None]) -> None:
        try:
            with timeslice.uninterrupted(), suppress(Unavailable):  # they expire without it
                self._forget_answered()
        finally:
            if self._release():
                with suppress(TimeoutError):  # a sleep that the simulation can see
                    Future().result(_POLL_SECONDS)
                with suppress(Unavailable):  # it is stopping
                    self._poller.put(None)

    def _forget_answered(self) -> None:
        with self._guard:
            answered = {
                command for command, sent in self._sent.items() if sent.window in self._held
            }
        with self._ledger.read() as db:
            for kind, handler in self._handlers.items():
                ids = {id_ for its_kind, id_, _ in answered if its_kind == kind}
                answered -= {(kind, *awaited) for awaited in handler.awaited(db, ids)}
        with self._guard:
            for command in answered:
                self._forget(command)

    def _release(self) -> bool:
        """Sends those that have room. Returns whether any is still held back."""
        with self._guard:
            now = self._ledger.clock()
            self._expire(now)
            for window, held in list(self._held.items()):
                room = len(held) if self._stopping else self._room(window, now)
                if room < min(len(held), MOST_UNANSWERED // 2):  # small batches cost more
                    continue
                for _ in range(min(room, len(held))):
                    resource = held.popleft()
                    self._released.add(command := (resource.kind, resource.id, resource.generation))
                    self._count(command, window, now)
                    self._send(resource)
                if not held:
                    del self._held[window]
            return bool(self._held)

    def _room(self, window: _Window, now: float) -> int:
        most = MOST_UNANSWERED if now < self._shared_until else MOST_UNANSWERED_ALONE
        return most - self._counts[window]

    def _count(self, command: _Command, window: _Window, now: float) -> None:
        self._forget(command)
        self._sent[command] = _Sent(window, now)
        self._counts[window] += 1

    def _expire(self, now: float) -> None:
        while self._sent:
            command, sent = next(iter(self._sent.items()))
            if 0 <= now - sent.at < _SECONDS:
                return
            self._forget(command)

    def _forget(self, command: _Command) -> None:
        if sent := self._sent.pop(command, None):
            self._counts[sent.window] -= 1
            if not self._counts[sent.window]:
                del self._counts[sent.window]
