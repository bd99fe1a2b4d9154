"""Slowing password guesses, and bounding the processor time that they take."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hostler.ledger import identity
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError, Unavailable
from hostler.model.identity import Attempts, seconds_to_wait

MOST_WAITING = 256  # from one address
_MOST_QUEUE_SECONDS = 30.0
_RENEW_SECONDS = 86_400.0  # so that most logins write nothing
_TOO_MANY = "There have been too many wrong passwords for this user."


class Throttled(HostlerError):
    """The password was not looked at."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


@dataclass
class _Queue:
    head: threading.Lock = field(default_factory=threading.Lock)
    length: int = 0


class LoginThrottle:
    """Failures are counted in the ledger, by the name that was tried, whether or not it exists.

    A conductor checks one password at a time and counts the outcome before the next, so parallel
    guesses gain nothing. Addresses take turns, so a flood from one delays the others by one check.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._checking = threading.Lock()
        self._queues: dict[str, _Queue] = {}
        self._queues_lock = threading.Lock()
        self._uncounted: set[str] = set()  # names with a failure that the ledger did not take

    def attempt(
        self, name: str, address: str, is_right: Callable[[], bool], too_many: str = _TOO_MANY
    ) -> bool:
        ids = (_digest(f"{address} {name}"), _digest(f" {name}"))
        self._admit(ids, too_many)  # a refusal need not queue
        with self._turn(address):
            here = self._admit(ids, too_many)
            started = time.monotonic()
            if is_right():
                if here.failures or not here.succeeded_within(_RENEW_SECONDS, self._ledger.clock()):
                    self._note_success(here, ids[1])
                return True
            spent = time.monotonic() - started
            self._uncounted.add(ids[1])
            self._ledger.write(lambda tx: _count_failure(tx, ids))
            self._uncounted.clear()
            time.sleep(spent)  # wrong passwords get half of one core at most
            return False

    def _note_success(self, here: Attempts, name_id: str) -> None:
        """On a full disk, a user must log in to delete something."""
        try:
            self._ledger.write(lambda tx: identity.save_attempts(tx, [here.succeeded(tx.now)]))
        except Unavailable:
            if name_id in self._uncounted:  # or guesses would be free meanwhile
                raise
        else:
            self._uncounted.clear()

    def _admit(self, ids: tuple[str, str], too_many: str) -> Attempts:
        with self._ledger.read() as db:
            here, anywhere = identity.get_attempts(db, ids).values()
        if seconds := seconds_to_wait(here, anywhere, self._ledger.clock()):
            raise Throttled(too_many, seconds)
        return here

    @contextmanager
    def _turn(self, address: str) -> Iterator[None]:
        with self._queues_lock:
            queue = self._queues.setdefault(address, _Queue())
            if queue.length >= MOST_WAITING:
                raise _busy()
            queue.length += 1
        deadline = time.monotonic() + _MOST_QUEUE_SECONDS
        try:
            with _held(queue.head, deadline), _held(self._checking, deadline):
                yield
        finally:
            with self._queues_lock:
                queue.length -= 1
                if not queue.length:
                    del self._queues[address]


@contextmanager
def _held(lock: threading.Lock, deadline: float) -> Iterator[None]:
    if not lock.acquire(timeout=max(0.001, deadline - time.monotonic())):
        raise _busy()
    try:
        yield
    finally:
        lock.release()


def _busy() -> Throttled:
    return Throttled("Too many logins are waiting.", 1.0)


def _count_failure(tx: Transaction, ids: tuple[str, str]) -> None:
    counted = identity.get_attempts(tx, ids).values()
    identity.save_attempts(tx, [attempts.failed(tx.now) for attempts in counted])


def _digest(text: str) -> str:
    """People type passwords where the name should go."""
    return hashlib.sha256(text.encode()).hexdigest()
