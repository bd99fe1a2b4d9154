"""Waiting on conditions, and doing things at the same moment."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 60.0  # only a failing test waits this long

# The in-process clouds that are open. While there is one, waiting is done on its clock.
virtual_clouds = []


def until(condition, what, timeout=PATIENCE):
    """Return the first true result. `what` may be a function, to describe the last state."""
    if virtual_clouds:
        return virtual_clouds[-1].until(condition, what, timeout)
    return until_really(condition, what, timeout)


def until_really(condition, what, timeout=PATIENCE):
    """As `until`, but on the real clock even while an in-process cloud is open."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def at_once(action, items):
    """Call `action` with each item, each in a thread of its own, from a common start."""
    if virtual_clouds:
        return virtual_clouds[-1].at_once(action, items)
    items = list(items)
    start = threading.Barrier(len(items) or 1)

    def run(item):
        start.wait()
        return action(item)

    with ThreadPoolExecutor(start.parties) as pool:
        return list(pool.map(run, items))
