"""Waiting on conditions, and doing things at the same moment."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 60.0  # only a failing test waits this long


def until(condition, what, timeout=PATIENCE):
    """Return the first true result. `what` may be a function, to describe the last state."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def at_once(action, items):
    """Call `action` with each item, each in a thread of its own, from a common start."""
    items = list(items)
    start = threading.Barrier(len(items) or 1)

    def run(item):
        start.wait()
        return action(item)

    with ThreadPoolExecutor(start.parties) as pool:
        return list(pool.map(run, items))
