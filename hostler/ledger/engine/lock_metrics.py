"""How long this process holds the write lock. Every other writer in the cloud waits meanwhile."""

import logging

from prometheus_client import Gauge, Histogram

LOG = logging.getLogger(__name__)

LONG_HOLD_SECONDS = 1.0

_HOLDS = Histogram(
    "hostler_ledger_lock_seconds",
    "Time for which the ledger's write lock was held.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 5),
)
_LONGEST = Gauge(
    "hostler_ledger_lock_longest_seconds", "The longest hold since this process started."
)
_longest = 0.0


def observe(seconds: float) -> None:
    global _longest
    _HOLDS.observe(seconds)
    if seconds > _longest:
        _longest = seconds
        _LONGEST.set(seconds)
    if seconds > LONG_HOLD_SECONDS:
        LOG.warning("The ledger's write lock was held for %.1f s", seconds)
