"""Runs tasks on threads."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from compute_agent.tasks.steps import Do, Signal, Sleep, Steps

LOG = logging.getLogger(__name__)
T = TypeVar("T")

MAX_IDLE_THREADS = 256


class ThreadRunner:
    """A task has a thread while it does or pauses, and none while it waits for a signal.

    There is always a thread for a task that is ready, so slow tasks starve no other.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # held while any task's own code runs
        self._ready: deque[Steps[None]] = deque()
        self._sleepers: list[threading.Lock] = []
        self._one_is_waking = False
        self._stopped = threading.Event()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """The way in from other threads: run `function` between the steps of tasks."""
        with self._lock:
            return function(*arguments)

    def wait_for(self, task: Steps[None], timeout: float | None = None) -> bool:
        """Run a task for another thread. False if it has not ended in time."""
        ended = threading.Event()

        def watched() -> Steps[None]:
            yield from task
            ended.set()

        self.call(self.start, watched())
        return ended.wait(timeout)

    def start(self, task: Steps[None]) -> None:
        self._ready.append(task)
        self._wake_one()

    def now(self) -> float:
        return time.monotonic()

    def stop(self) -> None:
        """No task takes another step."""
        with self._lock:
            self._stopped.set()
            while self._sleepers:
                self._sleepers.pop().release()

    def _wake_one(self) -> None:
        # That one wakes the next, so a burst of tasks that never block shares a few threads.
        if self._one_is_waking or self._stopped.is_set():
            return
        if self._sleepers:
            self._sleepers.pop().release()
        else:
            threading.Thread(target=self._work, name="agent-task", daemon=True).start()
        self._one_is_waking = True

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while not self._stopped.is_set():
            with self._lock:
                self._one_is_waking = False
                while self._ready:
                    task = self._ready.popleft()
                    if self._ready:
                        self._wake_one()
                    self._run(task)
                if self._stopped.is_set() or len(self._sleepers) >= MAX_IDLE_THREADS:
                    return
                self._sleepers.append(bell)
            bell.acquire()

    def _run(self, task: Steps[None]) -> None:
        result, error = None, None
        while not self._stopped.is_set():
            try:
                step = task.send(result) if error is None else task.throw(error)
            except StopIteration:
                return
            except Exception:
                LOG.exception("A task of the agent failed")
                return
            if isinstance(step, Signal):
                step.wakers.append(partial(self.start, task))
                return
            result, error = self._carry_out(step)

    def _carry_out(self, step: Do | Sleep) -> tuple[Any, Exception | None]:
        self._lock.release()
        try:
            if isinstance(step, Do):
                return step.function(*step.arguments), None
            self._stopped.wait(step.seconds)
            return None, None
        except Exception as error:
            return None, error
        finally:
            self._lock.acquire()
