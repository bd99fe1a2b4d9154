"""Freezing a cloud's processes so that the rest of it carries on."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from tests.support.waiting import until

_LOCK_SECONDS = 0.5  # if a slow machine takes longer, that costs only another try


def freeze(ledger, pids):
    """Returns once all stand still, and none of them holds the ledger's lock.

    Taking the lock around the signal would not do: a database server hands it to a process that
    had queued for it, frozen or not.
    """
    with ThreadPoolExecutor(1) as pool:
        until(lambda: _try_freezing(ledger, pids, pool), "a moment when none holds the ledger")


def thaw(pids):
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


def is_frozen(pid):
    return all(_state(thread) in (b"T", None) for thread in Path(f"/proc/{pid}/task").iterdir())


def _try_freezing(ledger, pids, pool):
    frozen = False
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        until(lambda: all(map(is_frozen, pids)), "the processes to stand still")
        turn = pool.submit(ledger.write, lambda tx: None)
        frozen = bool(wait([turn], _LOCK_SECONDS).done) and not turn.exception()
    finally:
        if not frozen:
            thaw(pids)
    turn.result()
    return frozen


def _state(thread):
    try:
        return (thread / "stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError:
        return None  # it has just ended
