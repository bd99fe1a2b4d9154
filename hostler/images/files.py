"""Writing and reading large files a piece at a time, while other threads run on."""

import hashlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from hostler.runtime.green import blocking

CHUNK_BYTES = 1024 * 1024


class SummingWriter:
    """Sums what it writes, and leaves holes for the zeros that fill most raw images."""

    def __init__(self, file: BinaryIO, *algorithms: str) -> None:
        self._file = file
        self._sums = {name: hashlib.new(name, usedforsecurity=False) for name in algorithms}
        self.size = 0

    def write(self, chunk: bytes) -> None:
        blocking(self._write, chunk)
        self.size += len(chunk)

    def finish(self) -> None:
        """Make it durable."""
        blocking(self._finish)

    def sum(self, algorithm: str) -> str:
        return self._sums[algorithm].hexdigest()

    def _write(self, chunk: bytes) -> None:
        for each in self._sums.values():
            each.update(chunk)
        if chunk == bytes(len(chunk)):
            self._file.seek(len(chunk), os.SEEK_CUR)
        else:
            self._file.write(chunk)

    def _finish(self) -> None:
        self._file.truncate(self.size)
        self._file.flush()
        os.fsync(self._file.fileno())


def chunks_of(file: BinaryIO, length: int) -> Iterator[bytes]:
    """The next `length` bytes, or as many as there are."""
    while length and (chunk := blocking(file.read, min(length, CHUNK_BYTES))):
        length -= len(chunk)
        yield chunk
