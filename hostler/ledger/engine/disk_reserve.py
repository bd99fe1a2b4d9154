"""A file beside a SQLite ledger that keeps room for a delete, should the disk fill.

A database server looks after its own disk.
"""

import logging
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from hostler.ledger.ledger import Ledger

LOG = logging.getLogger(__name__)

RESERVE_BYTES = 4 * 2**20
_FULL_BYTES = 512 * 2**10  # with less than this free, a commit may not fit


def keep(ledger: Ledger) -> None:
    """Make the file if it is missing, and there is room to spare."""
    if (path := _path(ledger)) and not path.exists() and _free(path) > 4 * RESERVE_BYTES:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.posix_fallocate(descriptor, 0, RESERVE_BYTES)
        except OSError as error:
            path.unlink(missing_ok=True)
            LOG.debug("Cannot make %s: %s", path, error)
        finally:
            os.close(descriptor)


def release_if_full(ledger: Ledger) -> None:
    if (path := _path(ledger)) and _free(path) < _FULL_BYTES:
        with suppress(FileNotFoundError):
            path.unlink()
            LOG.warning("The ledger's disk is full, so %s was removed to make room", path)


def is_full_with(ledger: Ledger, folder: Path) -> bool:
    """Whether the ledger's disk is full, and removing a file from this folder would help."""
    path = _path(ledger)
    if path is None or _free(path) >= _FULL_BYTES or not folder.exists():
        return False
    return folder.stat().st_dev == path.parent.stat().st_dev


def _path(ledger: Ledger) -> Path | None:
    engine = ledger.database.engine
    return _beside(engine.url.database) if engine.name == "sqlite" else None


@cache  # every delete asks
def _beside(database: str) -> Path:
    return Path(f"{database}.reserve")


def _free(path: Path) -> int:
    return shutil.disk_usage(path.parent).free
