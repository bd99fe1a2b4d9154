"""What keeps this process from working. Like the log, it is one for the whole process.

Loops that run anyway report here, so asking costs nothing and waits for nothing.
"""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 10.0

# By witness: the part that it blames, and the time from which that counts.
_complaints: dict[Hashable, tuple[str, float]] = {}


def complain(witness: Hashable, part: str) -> None:
    _complaints[witness] = part, time.monotonic()


def withdraw(witness: Hashable) -> None:
    _complaints.pop(witness, None)


@contextmanager
def watching(part: str) -> Iterator[None]:
    """The part is failing from when such a block raises or hangs until the next one ends well."""
    _complaints.setdefault(part, (part, time.monotonic() + PATIENCE_SECONDS))
    try:
        yield
    except Exception:
        complain(part, part)
        raise
    withdraw(part)


def failing() -> list[str]:
    now = time.monotonic()
    return sorted({part for part, since in list(_complaints.values()) if since <= now})
