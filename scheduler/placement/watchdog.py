"""Keeps one request from hanging or killing the scheduler, and from killing its successor.

Planning that goes on too long, or takes too much memory, is interrupted. A crash cannot be, and
from the outside it looks like any other kill. So a request that has been kept waiting, as after a
scheduler's death, is first tried in a child process, and fails only if that dies of it.
"""

import gc
import logging
import os
import resource
import select
import signal
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn

import msgspec
import psutil
from cachetools import TTLCache

from hostler.model.servers import Spec
from hostler.runtime import green
from scheduler.explain.diagnosis import diagnose
from scheduler.pacing import no_pause
from scheduler.placement.planner import Planner
from scheduler.placement.request_specs import RequestSpec

LOG = logging.getLogger(__name__)

MOST_GROWTH_MB = 300
VERDICT_SECONDS = 600.0
# Less than the time after which a conductor asks another scheduler.
_SUSPECT_AFTER_SECONDS = 0.5
_TICK_SECONDS = 0.05
_OUTSIDE_THE_LOCK = 4  # work there may take this many times as long
_MOST_KEYS = 100_000
_MB = 1024 * 1024
_CHILD_ADDRESS_SPACE = 1024 * _MB  # beyond its parent's
_CHILD_WALL_SECONDS = 60.0
_OUT_OF_MEMORY = 3  # a child's exit status

_TOO_SLOW = "planning it took too much of a scheduler's time"
_TOO_LARGE = "planning it took too much of a scheduler's memory"
_CRASHED = "planning it crashed a scheduler"
_RAISED = "planning it raised an error, which is in the scheduler's log"
_CAUSES = {-signal.SIGVTALRM: _TOO_SLOW, -signal.SIGALRM: _TOO_SLOW, _OUT_OF_MEMORY: _TOO_LARGE}


class Overrun(BaseException):
    """Its text is a clause for the owner. It is no Exception, so that no rule catches it."""


@dataclass
class _Work:
    """While it is entered, the timer counts against it. Every placement enters one."""

    seconds: float
    on_overrun: Callable[[int, str], None]
    key: int | None
    grown: int = 0  # bytes

    def __enter__(self) -> None:
        self._token = _work.set(self)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        _work.reset(self._token)
        if isinstance(error, Overrun) and self.key is not None:
            self.on_overrun(self.key, str(error))


_work: ContextVar[_Work | None] = ContextVar("work", default=None)  # each green thread has its own
_armed = False


def arm() -> None:
    """For a process of green threads. The timer counts CPU time, so an idle one is not woken."""
    global _armed
    process = psutil.Process()
    resident = process.memory_info().rss

    def tick(*_signal: object) -> None:
        nonlocal resident
        before = resident
        with suppress(OSError):  # no descriptor is free, and a later tick will see the growth
            resident = process.memory_info().rss
        if work := _work.get():
            work.seconds -= _TICK_SECONDS
            work.grown += resident - before
            if work.seconds < 0 or work.grown > MOST_GROWTH_MB * _MB:
                raise Overrun(_TOO_SLOW if work.seconds < 0 else _TOO_LARGE)

    signal.signal(signal.SIGVTALRM, tick)
    signal.siginterrupt(signal.SIGVTALRM, False)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
    _armed = True


def disarm() -> None:
    """The interpreter drops its handlers as it ends, and a late tick would then kill it."""
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, Overrun) else _RAISED


def seconds_for(count: int) -> float:
    """The CPU time allowed for planning this many servers."""
    return 5.0 + 0.04 * count


def key_of(spec: Spec, project_id: str, count: int, group: Hashable) -> int:
    """Equal for requests that ask the same of the rules."""
    return hash((msgspec.json.encode(spec), project_id, count, group))


class Watchdog:
    """It knows a request by its key."""

    def __init__(self) -> None:
        self._cleared: set[int] = set()
        self._verdicts: TTLCache[int, str] = TTLCache(_MOST_KEYS, VERDICT_SECONDS)

    def limiting(self, key: int | None, seconds: float = 0) -> AbstractContextManager[None]:
        """By default to one server's time. With a key, work that overruns gets a verdict."""
        return _Work(seconds or seconds_for(1), self._ban, key)

    def limiting_unlocked(self, key: int | None, count: int) -> AbstractContextManager[None]:
        """For work on this many servers that holds no write lock, and so may take longer."""
        return self.limiting(key, max(_OUTSIDE_THE_LOCK * seconds_for(1), seconds_for(count)))

    def verdict(self, key: int) -> str | None:
        """Why such a request has lately failed, so that asking again costs nothing."""
        return self._verdicts.get(key)

    def suspects(self, key: int, waited: float) -> bool:
        """Whether a scheduler may have died of it."""
        if not _armed or key in self._cleared or self.verdict(key):
            return False
        if waited < _SUSPECT_AFTER_SECONDS:
            self._clear(key)
        return key not in self._cleared

    def screen(self, planner: Planner, suspects: Mapping[int, RequestSpec]) -> None:
        """Each ends up cleared, or with a verdict. Hold no transaction meanwhile."""
        planner.vacant()  # once, and not in each child
        keys, killed = list(suspects), None
        while keys:
            passed, status = _try_in_child(planner, [suspects[key] for key in keys])
            for key in keys[:passed]:
                self._clear(key)
            if not (keys := keys[passed:]):
                return
            if status == -signal.SIGKILL and killed != keys[0]:
                killed = keys[0]  # the kernel, or an operator, may have meant another
                continue
            self._ban(keys.pop(0), _CAUSES.get(status, _CRASHED))

    def _clear(self, key: int) -> None:
        if len(self._cleared) >= _MOST_KEYS:
            self._cleared.clear()
        self._cleared.add(key)

    def _ban(self, key: int, cause: str) -> None:
        LOG.error("Requests like one fail for %.0f s, since %s", VERDICT_SECONDS, cause)
        self._cleared.discard(key)
        self._verdicts[key] = cause


def _try_in_child(planner: Planner, trials: Sequence[RequestSpec]) -> tuple[int, int]:
    """How many it got through, and its exit status."""
    reading, writing = os.pipe()
    try:
        try:
            if (pid := os.fork()) == 0:
                _be_child(planner, trials, writing)
        finally:
            os.close(writing)
        passed = 0
        while select.select([reading], [], [])[0] and (signs := os.read(reading, len(trials))):
            passed += len(signs)
        return passed, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except OSError as error:
        LOG.warning("Requests are planned untried, since no child process starts: %s", error)
        return len(trials), 0
    finally:
        os.close(reading)


def _be_child(planner: Planner, trials: Sequence[RequestSpec], pipe: int) -> NoReturn:
    try:
        gc.disable()
        logging.disable()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGVTALRM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        # Its parent's locks and connections must end with its parent.
        os.closerange(0, pipe)
        os.closerange(pipe + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        most = psutil.Process().memory_info().vms + _CHILD_ADDRESS_SPACE
        with suppress(ValueError):  # it has a lower limit already
            resource.setrlimit(resource.RLIMIT_AS, (most, most))
        planner.pause = planner.vacant().pause = no_pause
        # In a thread of its own, a rule that waits lets none of the parent's green threads run.
        green.start_natively(lambda: _try_each(planner, trials, pipe))
        while True:
            signal.pause()
    except BaseException:
        os.write(pipe, b"." * len(trials))  # which is no fault of theirs
    finally:
        os._exit(0)


def _try_each(planner: Planner, trials: Sequence[RequestSpec], pipe: int) -> NoReturn:
    status = 1
    try:
        for req_spec in trials:
            seconds = seconds_for(req_spec.count)
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            signal.setitimer(signal.ITIMER_REAL, seconds + _CHILD_WALL_SECONDS)
            _try(planner, req_spec)
            os.write(pipe, b".")
        status = 0
    except MemoryError:
        status = _OUT_OF_MEMORY
    finally:
        os._exit(status)


def _try(planner: Planner, req_spec: RequestSpec) -> None:
    try:
        if not planner.would_fit(req_spec):
            planner.try_decide(req_spec, diagnose(planner, req_spec, lambda: False))
    except MemoryError:
        raise
    except Exception:  # the parent will meet it too, and survive it
        return
