"""What keeps this process from working. Like the log, it is one for the whole process.

Loops that run anyway report here, so asking costs nothing and waits for nothing.
"""

import logging
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from hostler.model.errors import Unavailable
from hostler.runtime.systemd import notify
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

HUNG_SECONDS = 10.0
T = TypeVar("T")

_PAUSE_SECONDS = 0.5
_REMINDER_SECONDS = 60.0
_MORE_TIME = "EXTEND_TIMEOUT_USEC=60000000"  # or systemd would end a start that takes this long


class _Failure(NamedTuple):
    part: str
    since: float
    cause: str | None


_failures: dict[Hashable, _Failure] = {}  # by reporter
_warnings: dict[str, str] = {}  # by part


def report_warning(part: str, cause: str) -> None:
    """For what leaves this process fit to serve, so that no load balancer should drop it."""
    _warnings[part] = cause


def clear_warning(part: str) -> None:
    _warnings.pop(part, None)


def warnings() -> dict[str, str]:
    return dict(_warnings)


def report_failure(reporter: Hashable, part: str, cause: str | None = None) -> None:
    """Anyone may read the cause, so it names no address, path or user."""
    _failures[reporter] = _Failure(part, time.monotonic(), cause)


def clear_failure(reporter: Hashable) -> None:
    _failures.pop(reporter, None)


@contextmanager
def watching(part: str) -> Iterator[None]:
    """The part is failing from when such a block raises or hangs until the next one ends well."""
    overdue = _Failure(part, time.monotonic() + HUNG_SECONDS, "it does not answer")
    _failures.setdefault(part, overdue)
    try:
        yield
    except Exception as error:
        report_failure(part, part, error.summary if isinstance(error, Unavailable) else None)
        raise
    clear_failure(part)


def failing() -> list[str]:
    return sorted({failure.part for failure in _due()})


def causes() -> dict[str, str]:
    """For those of the failing parts whose cause is known."""
    return {failure.part: failure.cause for failure in _due() if failure.cause}


def _due() -> list[_Failure]:
    now = time.monotonic()
    return [failure for failure in list(_failures.values()) if failure.since <= now]


def wait_for_service(attempt: Callable[[], T]) -> T:
    """Try until the server is there. One that answers with a refusal is not waited for."""
    warned_at: float | None = None
    while True:
        try:
            result = attempt()
        except Unavailable as error:
            if not error.transient:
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
