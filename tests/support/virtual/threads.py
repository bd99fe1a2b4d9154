"""What takes the place of threads: the product's batchers, futures and steps run as tasks."""

import time
from concurrent.futures import Future
from contextlib import contextmanager
from unittest import mock

from compute_agent.images import http
from compute_agent.tasks.steps import Do, Sleep
from conductor.images import store
from hostler.model.errors import HostlerError
from hostler.runtime.batcher import Batcher
from hostler.runtime.periodic import Periodic
from tests.support.virtual.kernel import Wakeup, current_process

_result_now, _start_batcher = Future.result, Batcher.__init__


class _TaskBatcher:
    def __init__(self, handle, most):
        self._process, self._handle, self._most = current_process(), handle, most
        self._items, self._working = [], False

    def put(self, item):
        self._items.append(item)
        if not self._working and not self._process.kernel.manual:
            self._working = True
            self._process.spawn(self._work)

    def waiting(self):
        return self._items[:]

    def _work(self):
        while self._items:
            self._process.step()
            batch, self._items = self._items[: self._most], self._items[self._most :]
            self._handle(batch)
        self._working = False


def _start_batcher_in_task(batcher, name, handle, most, *more, **options):
    """So every batcher that a virtual process makes is found, wherever it is."""
    if current_process():
        own = _TaskBatcher(handle, most)
        batcher.put, batcher.waiting, batcher.stop = own.put, own.waiting, lambda: None
    else:
        _start_batcher(batcher, name, handle, most, *more, **options)


def _result(future, timeout=None):
    if not current_process():
        return _result_now(future, timeout)
    if not future.done():
        done = Wakeup()
        future.add_done_callback(done.fire)
        done.wait(timeout)
    return _result_now(future, 0)


class _TaskPeriodic:
    def __init__(self, interval, work):
        self._stopped = False
        repeat(current_process(), interval, work, lambda: self._stopped)

    def stop(self):
        self._stopped = True


def _periodic(name, interval, work):
    if (process := current_process()) and not process.kernel.manual:
        return _TaskPeriodic(interval, work)
    return Periodic(name, interval, work)


@contextmanager
def as_tasks():
    with (
        mock.patch.object(Batcher, "__init__", _start_batcher_in_task),
        mock.patch.object(Future, "result", _result),
        mock.patch.object(store, "Periodic", _periodic),
        mock.patch.object(http, "time", VirtualTime()),
    ):
        yield


def repeat(process, interval, work, stopped=lambda: False):
    """As Periodic does, but an error that is none of Hostler's ends the run."""

    def repeated():
        while not stopped():
            try:  # noqa: SIM105
                work()
            except HostlerError:
                pass
            process.sleep(interval)

    process.spawn(repeated)


class VirtualTime:
    """Takes the place of the module `time` in code that only tasks run."""

    def __getattr__(self, name):
        return getattr(time, name)

    def sleep(self, seconds):
        current_process().sleep(seconds)

    def monotonic(self):
        return current_process().kernel.now


class TaskLock:
    def __init__(self):
        self._held, self._waiters = False, []

    def __enter__(self):
        if self._held:
            self._waiters.append(turn := Wakeup())
            turn.wait()
        self._held = True

    def __exit__(self, *_):
        if self._waiters:
            self._waiters.pop(0).fire()
        else:
            self._held = False


class TaskRunner:
    """The agent's runner."""

    def __init__(self, process):
        self._process = process

    def now(self):
        return self._process.kernel.now

    def start(self, steps):
        self._process.spawn(self.run, steps)

    def run(self, steps):
        process, result, error = self._process, None, None
        while True:
            try:
                step = steps.send(result) if error is None else steps.throw(error)
            except StopIteration:
                return
            result = error = None
            if isinstance(step, Do):
                process.step()
                try:
                    result = step.function(*step.arguments)
                except HostlerError as failure:
                    error = failure
                process.step()
            elif isinstance(step, Sleep):
                process.sleep(step.seconds)
            else:
                fired = Wakeup()
                step.wakers.append(fired.fire)
                fired.wait()
