"""Who may act on a host: one task for each resource, and none while the host registers."""

from collections.abc import Callable, Mapping
from enum import Enum, auto

from compute_agent.tasks.steps import Signal, Steps
from hostler.model.tasks import UNAMENDED, Amendment, Command, Key


class Superseded(Exception):
    """The task has lost its lock to a newer command, before it changed anything."""


class HostLock(Enum):
    SHUT = auto()
    REMOVALS_ONLY = auto()
    OPEN = auto()


class Lock:
    """A task's place at a resource. Until the task holds it, a newer command takes it away."""

    __slots__ = ("amendments", "command", "held", "key", "next")

    def __init__(self, key: Key, command: Command | None) -> None:
        self.key = key
        self.command = command  # None for a task that only reports
        self.next: Command | None = None
        self.amendments = command.amendments if command else UNAMENDED
        self.held = False

    @property
    def removes(self) -> bool:
        return self.command is not None and self.command.removes

    def aborted(self) -> bool:
        """Whether long work should be given up. A driver may ask from any thread."""
        return self.next is not None or Amendment.ABORT in self.amendments

    def forced(self) -> bool:
        """Whether it should be brought to its end at the guest's cost. Likewise from any thread."""
        return Amendment.FORCE in self.amendments


class Locks:
    def __init__(self, begin: Callable[[Lock], None], in_touch: Callable[[], bool]) -> None:
        """`begin` starts the task of a new lock. Call `wake` when `in_touch` becomes true."""
        self.host_lock = HostLock.SHUT
        self._begin, self._in_touch = begin, in_touch
        self._locks: dict[Key, Lock] = {}
        self._unrecorded: dict[Key, int] = {}  # generations of removals that ended with no result
        self._void: Mapping[Key, int] = {}
        self._held = 0
        self._opened, self._released = Signal(), Signal()

    def submit(self, command: Command) -> None:
        """Only the newest command waits. Duplicates and older ones are dropped."""
        key = command.key
        if command.generation < self._unrecorded.get(key, 0) or self._is_void(command):
            return
        lock = self._locks.get(key)
        newest = lock and (lock.next or lock.command)
        if lock and newest and command.generation <= newest.generation:
            if command.generation == newest.generation:
                if lock.next is None:
                    lock.amendments |= command.amendments
                elif command.amendments > newest.amendments:
                    lock.next = command
        elif lock and lock.held:
            lock.next = command
        else:
            self._give(Lock(key, command))

    def submit_report(self, key: Key) -> None:
        if key not in self._locks:
            self._give(Lock(key, None))

    def has(self, key: Key) -> bool:
        return key in self._locks

    def of_commands(self) -> list[tuple[Lock, Command]]:
        return [(lock, lock.command) for lock in self._locks.values() if lock.command]

    def check(self, lock: Lock) -> None:
        if self._locks.get(lock.key) is not lock:
            raise Superseded

    def acquire(self, lock: Lock) -> Steps[None]:
        """Wait for the host. From then on, newer commands and a registration wait for this task."""
        self.check(lock)
        while not self._admits(lock):
            yield self._opened
            self.check(lock)
        lock.held = True
        self._held += 1

    def release(self, lock: Lock) -> None:
        """Let others pass a task that has changed nothing and may wait long."""
        if lock.held:
            lock.held = False
            self._held -= 1
            self._released.fire()
        if (command := lock.next) is not None:
            # A copy that it gave up waiting for may still ask.
            lock.amendments |= {Amendment.ABORT}
            lock.next = None
            self._give(Lock(lock.key, command))

    def end(self, lock: Lock) -> None:
        self.release(lock)
        if self._locks.get(lock.key) is lock:
            del self._locks[lock.key]
        self._released.fire()

    def fence(self, lock: Lock) -> None:
        """The journal lacks this command, and an older one must not bring back what is to go."""
        if lock.command and lock.removes:
            self._unrecorded[lock.key] = lock.command.generation

    def lift_fences(self, kind: str) -> None:
        """The answer to a registration has named anew each of this kind that is to go."""
        self._unrecorded = {key: n for key, n in self._unrecorded.items() if key[0] != kind}

    def void(self, generations: Mapping[Key, int]) -> None:
        """Drop the commands up to these, in hand or yet to come. Call it while none is held."""
        self._void = generations
        for lock, command in self.of_commands():
            if self._is_void(command):
                del self._locks[lock.key]

    def set_host_lock(self, host_lock: HostLock) -> None:
        self.host_lock = host_lock
        self.wake()

    def wake(self) -> None:
        self._opened.fire()

    def until_open(self) -> Steps[None]:
        while self.host_lock is not HostLock.OPEN:
            yield self._opened

    def until_none_is_held(self) -> Steps[None]:
        while self._held:
            yield self._released

    def until_removed(self, key: Key) -> Steps[None]:
        while (lock := self._locks.get(key)) and (lock.held or lock.removes):
            yield self._released

    def until_drained(self) -> Steps[None]:
        """Wait for every command that can run with no registration first."""
        while self._held or (self._locks and self.host_lock is HostLock.OPEN and self._in_touch()):
            yield self._released

    def _admits(self, lock: Lock) -> bool:
        if lock.removes:
            return self.host_lock is not HostLock.SHUT
        return self.host_lock is HostLock.OPEN and (lock.command is None or self._in_touch())

    def _is_void(self, command: Command) -> bool:
        return command.generation <= self._void.get(command.key, -1) and not command.removes

    def _give(self, lock: Lock) -> None:
        self._locks[lock.key] = lock
        self._begin(lock)
        self._released.fire()
