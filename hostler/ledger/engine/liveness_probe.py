"""Telling a database server that has frozen from one that is only busy.

A frozen server keeps its connections open and says nothing, just like one that is working on a
long statement. No time limit on statements suits both, so the probe asks on a new connection.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

LOG = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
ANSWER_SECONDS = 4.0
# A wait is counted in slices, so a pause of this process costs one slice. A starved process may
# give the probe only one turn in each, and logging in takes a dozen round trips.
_SLICES = 40


class LivenessProbe:
    """`probe` returns once the server has answered or refused. `hang_up` wakes all who wait."""

    def __init__(self, label: str, probe: Callable[[], None], hang_up: Callable[[], None]) -> None:
        self.frozen = False
        self._label, self._probe, self._hang_up = label, probe, hang_up
        self._users: set[object] = set()
        self._answered = False
        self._stopping = threading.Event()
        threading.Thread(target=self._watch, name="database-liveness", daemon=True).start()

    def enter(self, user: object) -> None:
        self._users.add(user)

    def leave(self, user: object, answered: bool) -> None:
        self._users.discard(user)
        self._answered |= answered

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        while True:
            earlier, self._answered = set(self._users), False
            if self._stopping.wait(_LOOK_SECONDS):
                return
            if self.frozen or (not self._answered and earlier & self._users):
                self._ask()

    def _ask(self) -> None:
        began, ended = time.monotonic(), self._send_probe()
        for _ in range(_SLICES):
            over = ended.wait(ANSWER_SECONDS / _SLICES)
            if self._answered:
                self._unfreeze()
                return
            if over:  # it timed out, which a pause of this process is enough to cause
                ended = self._send_probe()
        if not self.frozen:
            silence = time.monotonic() - began
            LOG.warning("The database %s has not answered for %.1f s", self._label, silence)
        self.frozen = True
        self._hang_up()
        ended.wait()

    def _send_probe(self) -> threading.Event:
        ended = threading.Event()
        threading.Thread(
            target=self._try, args=(ended,), name="database-probe", daemon=True
        ).start()
        return ended

    def _try(self, ended: threading.Event) -> None:
        began, frozen_before = time.monotonic(), self.frozen
        try:
            self._probe()
        except Exception:  # the next user of a connection meets the error, and reports it
            hung_up = self.frozen and not frozen_before
            answered = not hung_up and time.monotonic() - began < ANSWER_SECONDS
        else:
            answered = True  # however late: a driver may have tried several addresses
        if answered:
            self._answered = True
            self._unfreeze()
        ended.set()

    def _unfreeze(self) -> None:
        if self.frozen:
            self.frozen = False
            LOG.info("The database %s is no longer silent", self._label)


def shut(descriptor: int) -> None:
    """End a driver's connection under it. Its owner sees that as the server hanging up."""
    with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as copy:
        copy.shutdown(socket.SHUT_RDWR)
