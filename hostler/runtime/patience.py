"""Waiting, at a service's start, for a database or a broker that is away."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from hostler.model.errors import Unavailable
from hostler.runtime.notify import notify
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_PAUSE_SECONDS = 0.5
_REMINDER_SECONDS = 60.0
_MORE_TIME = "EXTEND_TIMEOUT_USEC=60000000"  # or systemd would end a start that takes this long


def is_away(error: Unavailable) -> bool:
    """False if the server is there, and has refused."""
    return bool(error.transient)


def once_reachable(attempt: Callable[[], T]) -> T:
    """Try until the server is there. One that answers with a refusal is not waited for."""
    warned_at: float | None = None
    while True:
        try:
            result = attempt()
        except Unavailable as error:
            if not is_away(error):
                raise
            cause = one_line(str(error))
            notify(f"STATUS=Waiting: {cause}\n{_MORE_TIME}")
            if warned_at is None or time.monotonic() - warned_at >= _REMINDER_SECONDS:
                warned_at = time.monotonic()
                LOG.warning("Waiting to start: %s", cause)
            time.sleep(_PAUSE_SECONDS)
        else:
            if warned_at is not None:
                notify("STATUS=")
            return result
