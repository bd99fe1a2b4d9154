"""Waiting, at a service's start, for a database or a broker that is away."""

import logging
import re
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
# libpq gives only words. A refused login, certificate or database name is none of these.
_AWAY = re.compile(
    r"connection (refused|reset|closed|is closed)|econn(refused|reset)|broken pipe|lost connection"
    r"|closed (the )?connection|socket closed|terminating connection|has gone away"
    r"|timed out|time-?out|does not answer|unreach|no route to host|no such file|enoent"
    r"|name resolution|not known|resolve host|no address associated"
    r"|starting up|shutting down|shutdown|recovery|not (yet )?accepting|loading the dataset"
    r"|too many (connections|clients)|is locked|confirm a commit|read-only transaction",
    re.IGNORECASE,
)


def is_away(error: Unavailable) -> bool:
    """False if the server is there, and has refused."""
    if error.transient is not None:
        return error.transient
    return bool(_AWAY.search(one_line(str(error))))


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
