"""A virtual clock, and processes whose tasks take turns in an order that the seed decides."""

import hashlib
import heapq
import itertools
from random import Random

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH = 1_000_000.0
STEP_SECONDS = 0.004
LAG_SECONDS = 12.0


class Violation(BaseException):
    """Not an Exception, so that no handler of the product's can swallow it."""

    def __init__(self, check, message):
        super().__init__(f"{check}: {message}")
        self.check = check


class Kernel:
    """Without `jitter`, work takes no time, and a task runs on until it has to wait."""

    def __init__(self, seed, echo=None, now=EPOCH, jitter=True):
        self.now, self.random, self.jitter = now, Random(seed), jitter
        self.manual = False  # a wait then times out at once, and batchers keep their items
        self.lag_chance = 0.0  # that one task stands still at a step, while others go on
        self.disturbed_until = EPOCH
        self.processes = {}  # the living, as keys
        self.readers = []  # each is given every line of the trace
        self.home = getcurrent()
        self._agenda, self._order = [], itertools.count()
        self._digest, self._echo = hashlib.sha256(), echo

    def clock(self):
        return self.now

    def chance(self, probability):
        return probability > 0 and self.random.random() < probability

    def disturb(self, seconds):
        """Note that a fault's effect lasts this long, so that no calm before then is trusted."""
        self.disturbed_until = max(self.disturbed_until, self.now + seconds)
        return seconds

    def after(self, seconds, function, *arguments):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), function, arguments))

    def run(self, seconds):
        end, agenda = self.now + seconds, self._agenda
        while agenda and agenda[0][0] <= end:
            self._run_next()
        self.now = max(self.now, end)

    def run_early(self, seconds):
        """Run all that is due, or falls due so soon, with the clock standing still."""
        while self._agenda and self._agenda[0][0] <= self.now + seconds:
            _, _, function, arguments = heapq.heappop(self._agenda)
            function(*arguments)

    def run_until(self, condition):
        while not condition():
            assert self._agenda, "Every task waits, and nothing will wake one."
            self._run_next()

    def _run_next(self):
        due, _, function, arguments = heapq.heappop(self._agenda)
        if due > self.now and not self.manual:
            self.now = due
        function(*arguments)

    def note(self, who, what, detail=""):
        line = f"{self.now - EPOCH:10.6f} {who:12} {what} {detail}"
        self._digest.update(line.encode())
        if self._echo:
            self._echo(line)
        for read in self.readers:
            read(line)

    def digest(self):
        return self._digest.hexdigest()[:16]

    def close(self):
        for process in list(self.processes):
            process.crash()
            process.unwind()
        for _, _, function, _ in self._agenda:
            if getattr(function, "__func__", None) is Process.unwind:
                function()
        self._agenda.clear()


def current_process():
    """None outside a task."""
    return getattr(getcurrent(), "process", None)


class Process:
    """One life of a process. A restart makes another."""

    def __init__(self, kernel, name):
        self.kernel, self.name = kernel, name
        self.alive, self.frozen_until = True, 0.0
        self.tasks = {}  # as keys
        self._fuses = []
        self._paused_tasks = None  # while it is paused, those that are ready to go on
        kernel.processes[self] = None

    def spawn(self, function, *arguments):
        if self.alive:
            self.kernel.after(0, self.resume, self._new_task(function, arguments))

    def call(self, function, *arguments):
        """For a test, which is no task and cannot wait. Others run while the function waits."""
        if getcurrent() is not self.kernel.home:
            return function(*arguments)
        results = []
        self._new_task(lambda: results.append(function(*arguments)), ()).switch()
        self.kernel.run_until(lambda: results)
        return results[0]

    def _new_task(self, function, arguments):
        def live():
            try:
                function(*arguments)
            finally:
                del self.tasks[task]

        task = greenlet(live, self.kernel.home)
        task.process = self
        self.tasks[task] = None
        return task

    def step(self):
        """Stands between any two effects. Other tasks may run here, and the process may die."""
        kernel = self.kernel
        if not kernel.jitter and self.alive:
            return
        for fuse in self._fuses[:]:
            fuse[0] -= 1
            if fuse[0] < 0:
                self._fuses.remove(fuse)
                fuse[1]()
        if kernel.chance(kernel.lag_chance):
            self.sleep(kernel.disturb(kernel.random.random() * LAG_SECONDS))
        else:
            self.sleep(kernel.random.random() * STEP_SECONDS)

    def at_step(self, count, function):
        """Call it when the process has taken so many more steps."""
        self._fuses.append([count, function])

    def sleep(self, seconds):
        self.kernel.after(seconds, self.resume, getcurrent())
        self.park()

    def park(self):
        if not self.alive:
            raise GreenletExit
        self.kernel.home.switch()

    def resume(self, task):
        if not self.alive:
            return
        if self.paused:
            self._paused_tasks.append(task)
        elif (left := self.frozen_until - self.kernel.now) > 0:
            self.kernel.after(left + self.kernel.random.random() * STEP_SECONDS, self.resume, task)
        else:
            task.switch()

    @property
    def paused(self):
        return self._paused_tasks is not None

    def pause(self):
        self._paused_tasks = []

    def unpause(self):
        tasks, self._paused_tasks = self._paused_tasks or (), None
        for task in tasks:
            self.kernel.after(0, self.resume, task)

    def crash(self):
        if self.alive:
            self.alive = False
            del self.kernel.processes[self]
            self.kernel.after(0, self.unwind)

    def unwind(self):
        """Frees the tasks' memory. Their `finally` blocks can do nothing, since no step returns."""
        for task in list(self.tasks):
            task.throw()


class Wakeup:
    """What one task waits for, once."""

    def __init__(self):
        self._task, self._fired = getcurrent(), False
        self._waiting = False

    def fire(self, *_):
        self._fired = True
        self._end_wait()

    def wait(self, timeout=None):
        """Whether it has fired."""
        if not self._fired:
            self._waiting = True
            if timeout is not None:
                self._task.process.kernel.after(timeout, self._end_wait)
            self._task.process.park()
        return self._fired

    def _end_wait(self):
        if self._waiting:
            self._waiting = False
            process = self._task.process
            process.kernel.after(0, process.resume, self._task)
