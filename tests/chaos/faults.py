"""The faults. Each method of a victim returns when its fault is over."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from hostler.cli.local import pids
from tests.support.waiting import at_once, until

KINDS = ("scheduler", "conductor", "compute-agent", "broker", "database")


class Service:
    """One of Hostler's processes. Its supervisor starts it again, in the time of the recovery."""

    def __init__(self, supervisor, name):
        self._supervisor, self._name = supervisor, name

    def kill(self, _seconds):
        process = self._signalled(signal.SIGKILL)
        until(lambda: not process.is_alive(), f"{self._name} to die")

    def pause(self, seconds):
        process = self._signalled(signal.SIGSTOP)
        deadline = time.monotonic() + seconds
        while process.is_alive() and time.monotonic() < deadline:  # the watchdog may end it
            time.sleep(0.05)
        _send(process, signal.SIGCONT)

    def _signalled(self, number):
        def signalled():
            pid = self._supervisor.pids().get(self._name)
            process = pid and pids.identify(pid)
            return process and _send(process, number)

        return until(signalled, f"{self._name} to be started again")


def _send(process, number):
    with suppress(ProcessLookupError):
        if process.is_alive():
            os.kill(process.pid, number)
            return process
    return None


class Server:
    """A private database or broker."""

    def __init__(self, server):
        self._server = server

    def kill(self, seconds):
        self._server.stop()
        time.sleep(min(seconds, 1.0))
        self._server.start()

    def pause(self, seconds):
        self._server.freeze()
        time.sleep(seconds)
        self._server.thaw()


class SQLite:
    """It has no process: it dies with all who have it open, and stands still under its lock."""

    def __init__(self, ledger, users):
        self._ledger, self._users = ledger, users

    def kill(self, seconds):
        at_once(lambda service: service.kill(seconds), self._users)

    def pause(self, seconds):
        with self._ledger.transaction():
            time.sleep(seconds)


class Fault(NamedTuple):
    kind: str
    number: int  # which of that kind
    action: str
    seconds: float


def draw(rng, count, counts, pauses):
    """Every ten faults kill one of each kind, and pause one of each kind."""
    faults = []
    while len(faults) < count:
        deck = [(kind, action) for kind in KINDS for action in ("kill", "pause")]
        rng.shuffle(deck)
        faults += [
            Fault(kind, rng.randrange(counts[kind]), action, rng.choice(pauses))
            for kind, action in deck
        ]
    return faults[:count]


class Victims:
    def __init__(self, by_kind):
        self.counts = {kind: len(victims) for kind, victims in by_kind.items()}
        self.inflicted = Counter()
        self._by_kind = by_kind
        self._turns = {each: threading.Lock() for victims in by_kind.values() for each in victims}

    def inflict(self, faults, gap):
        """Start one every `gap` seconds. They overlap, unless they have the same victim."""

        def strike(numbered):
            position, fault = numbered
            time.sleep(position * gap)
            victim = self._by_kind[fault.kind][fault.number]
            with self._turns[victim]:
                getattr(victim, fault.action)(fault.seconds)
            return fault.kind, fault.action

        self.inflicted.update(at_once(strike, enumerate(faults)))
