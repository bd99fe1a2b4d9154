"""Keeps a local cloud's logs small."""

import os
import shutil
from pathlib import Path

from hostler.runtime.files import append_private

MAX_BYTES = 16 * 1024 * 1024
INTERVAL = 5.0


def rotate(folder: Path) -> None:
    """Move the text of each long NAME.log to NAME.log.1.

    Processes hold their logs open to append, so a log is copied and emptied, and not renamed.
    """
    for log in folder.glob("*.log"):
        if log.stat().st_size > MAX_BYTES:
            older = log.with_suffix(".log.1")
            older.unlink(missing_ok=True)
            with log.open("rb") as source, append_private(older) as copy:
                shutil.copyfileobj(source, copy)
                os.truncate(log, 0)
