"""What keeps this process from working. Like the log, it is one for the whole process.

Loops that run anyway report here, so asking costs nothing and waits for nothing.
"""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hostler.model.errors import Unavailable

PATIENCE_SECONDS = 10.0


class _Complaint(NamedTuple):
    part: str
    since: float
    cause: str | None


_complaints: dict[Hashable, _Complaint] = {}  # by witness


def complain(witness: Hashable, part: str, cause: str | None = None) -> None:
    """Anyone may read the cause, so it names no address, path or user."""
    _complaints[witness] = _Complaint(part, time.monotonic(), cause)


def withdraw(witness: Hashable) -> None:
    _complaints.pop(witness, None)


@contextmanager
def watching(part: str) -> Iterator[None]:
    """The part is failing from when such a block raises or hangs until the next one ends well."""
    overdue = _Complaint(part, time.monotonic() + PATIENCE_SECONDS, "it does not answer")
    _complaints.setdefault(part, overdue)
    try:
        yield
    except Exception as error:
        complain(part, part, error.summary if isinstance(error, Unavailable) else None)
        raise
    withdraw(part)


def failing() -> list[str]:
    return sorted({complaint.part for complaint in _due()})


def causes() -> dict[str, str]:
    """For those of the failing parts whose cause is known."""
    return {complaint.part: complaint.cause for complaint in _due() if complaint.cause}


def _due() -> list[_Complaint]:
    now = time.monotonic()
    return [complaint for complaint in list(_complaints.values()) if complaint.since <= now]
