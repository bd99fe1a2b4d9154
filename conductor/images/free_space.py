"""Keeping uploads from filling the store's disk, which the ledger and the logs may share."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostler.model.errors import TooLarge
from hostler.runtime.green import blocking

_MB = 1024 * 1024
_LEAST_RESERVE = 16 * _MB


class FreeSpace:
    """Room is claimed as data arrives, so an upload that stalls keeps none from another."""

    def __init__(self, folder: Path, reserved_mb: int | None) -> None:
        self._folder, self._reserved_mb = folder, reserved_mb
        self._being_written = 0
        self._guard = threading.Lock()

    def require(self, size: int) -> None:
        usage = blocking(shutil.disk_usage, self._folder)
        reserve = self._reserve(usage.total)
        if size > usage.free - reserve:
            raise TooLarge(
                "The image store has no room for this image. Uploads leave "
                f"{reserve // _MB} MiB of its disk free ([images] reserved_disk_mb)."
            )

    @contextmanager
    def writing(self, size: int) -> Iterator[None]:
        """It counts what this conductor's other uploads are about to write as well."""
        with self._guard:
            self._being_written += size
            together = self._being_written
        try:
            self.require(together)
            yield
        finally:
            with self._guard:
                self._being_written -= size

    def _reserve(self, total: int) -> int:
        if self._reserved_mb is not None:
            return self._reserved_mb * _MB
        return max(_LEAST_RESERVE, min(total // 10, 1024 * _MB))
