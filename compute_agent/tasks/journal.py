"""The result of each resource's last command, on disk.

The file is a header, then a line for each result: a CRC-32, a space, and JSON. The last line for
a resource counts. A tombstone is a result which says that its resource is gone.

Only a tombstone keeps a late build from bringing a deleted server's guest back. So that
tombstones can be forgotten, a build is refused long before its tombstone could have been.
"""

import errno
import logging
import math
import os
import zlib
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from hostler.model.errors import ConfigError, Unavailable
from hostler.model.guests import ServerResult
from hostler.model.tasks import Command, CommandResult, Key
from hostler.runtime import green
from hostler.runtime.batcher import Batcher
from hostler.runtime.files import write_private

LOG = logging.getLogger(__name__)

HEADER = b"hostler-journal 1"
TOMBSTONE_SECONDS = 86_400
MAX_TOMBSTONES = 100_000
# The file is compacted when it has this many lines more than twice what it last kept.
SLACK_LINES = 10_000
MAX_BATCH = 1000
_MOST_REST_SECONDS = 0.01  # under load, so that more results share a sync and a message

R = TypeVar("R", bound=CommandResult)


class _Line(msgspec.Struct, Generic[R], frozen=True, array_like=True, gc=False):
    written_at: int
    result: R


_Entry = _Line[CommandResult]


class Journal:
    """`get` may be called at any time, and `put` and `put_all` by one thread at a time."""

    def __init__(
        self,
        path: Path,
        hosts: Container[str],
        clock: Callable[[], float],
        tombstone_seconds: float = TOMBSTONE_SECONDS,
    ) -> None:
        self._path, self._hosts, self._clock = path, hosts, clock
        self._tombstone_seconds = tombstone_seconds
        self._entries: dict[tuple[str, Key], _Entry] = {}  # by host and resource, oldest first
        self._remember(_read(path))
        self._lines, self._compact_at = len(self._entries), SLACK_LINES
        try:
            self._file = _replace(path, self._entries.values())
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # The agent is needed to report paused guests, and to make room by deleting some.
            LOG.warning("%s cannot be written until its disk has room", path)
            self._file, self._compact_at = os.open(os.devnull, os.O_RDONLY), 0
        self._compacted_at = clock()
        self._crowded_until = self._half_way_out(self._mortal())

    def too_late(self, command: Command) -> bool:
        """Whether the tombstone that would stop this command may have been forgotten.

        The halves leave room for this host's clock to differ from the conductors'.
        """
        horizon = max(self._clock() - self._tombstone_seconds / 2, self._crowded_until)
        return command.sent_at is not None and command.sent_at < horizon

    def get(self, host: str, key: Key) -> CommandResult | None:
        entry = self._entries.get((host, key))
        return entry.result if entry else None

    def put(self, result: CommandResult) -> None:
        self.put_all([result])

    def put_all(self, results: Iterable[CommandResult]) -> None:
        """One write and one sync. `get` shows a result only once it is durable."""
        now = int(self._clock())
        overdue = now - self._compacted_at >= self._tombstone_seconds / 4
        if overdue or self._lines >= self._compact_at:
            self._compact()
        entries = [_Line(now, result) for result in results]
        try:
            green.blocking(_append, self._file, b"".join(map(_line, entries)))
        except OSError:
            self._compact_at = 0  # the file's end is in doubt, so the next write starts afresh
            raise
        self._lines += len(entries)
        self._remember(entries)

    def close(self) -> None:
        os.close(self._file)

    def _remember(self, entries: Iterable[_Entry]) -> None:
        for entry in entries:
            key = (entry.result.host, entry.result.key)
            self._entries.pop(key, None)
            self._entries[key] = entry

    def _mortal(self) -> list[tuple[str, Key]]:
        # A host that went to another agent gets no more commands here to end its records.
        return [
            key
            for key, entry in self._entries.items()
            if entry.result.gone or key[0] not in self._hosts
        ]

    def _half_way_out(self, mortal: list[tuple[str, Key]]) -> float:
        """When the tombstone was written that is half way to being crowded out."""
        half = MAX_TOMBSTONES // 2
        return self._entries[mortal[-half]].written_at if len(mortal) > half else -math.inf

    def _compact(self) -> None:
        self._compacted_at = self._clock()
        horizon = self._compacted_at - self._tombstone_seconds
        mortal = self._mortal()
        self._crowded_until = self._half_way_out(mortal)
        surplus = len(mortal) - MAX_TOMBSTONES
        for rank, key in enumerate(mortal):
            if rank < surplus or self._entries[key].written_at < horizon:
                del self._entries[key]
        self._compact_at = 0  # if this fails half way, the open file may have lost its name
        old, self._file = self._file, _replace(self._path, self._entries.values())
        os.close(old)
        self._lines = len(self._entries)
        self._compact_at = 2 * self._lines + SLACK_LINES


class GroupCommit:
    """A journal that any number of threads write to. They share each sync."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self.get = journal, journal.get
        self._batcher = Batcher("journal", self._commit, MAX_BATCH, _MOST_REST_SECONDS)

    def put(self, result: CommandResult) -> None:
        written: Future[Exception | None] = Future()
        self._batcher.put((result, written))
        if failure := written.result():
            raise Unavailable(f"The journal cannot be written: {failure}")

    def stop(self) -> None:
        self._batcher.stop()

    def _commit(self, writes: list[tuple[CommandResult, Future[Exception | None]]]) -> None:
        failure = None
        try:
            self._journal.put_all(result for result, _ in writes)
        except Exception as error:
            failure = error
        for _, written in writes:
            written.set_result(failure)


def _line(entry: _Entry) -> bytes:
    body = msgspec.json.encode(entry)
    return b"%08x %b\n" % (zlib.crc32(body), body)


def _read(path: Path) -> list[_Entry]:
    try:
        header, *lines = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    if header != HEADER and (header or lines):
        raise ConfigError(
            f"{path} is not a journal that this release can read; run the release that wrote it, "
            "or move it away to start from what the hypervisor shows"
        )
    whole = [line[9:] for line in lines if line[:8] == b"%08x" % zlib.crc32(line[9:]) and line[9:]]
    if damaged := sum(map(bool, lines)) - len(whole):
        LOG.warning("Skipped torn or damaged lines in %s: %d", path, damaged)
    kinds = CommandResult.of_any_kind()
    any_kind = msgspec.json.Decoder(_Line[kinds])  # type: ignore[valid-type]
    untagged: Any = msgspec.json.Decoder(_Line[ServerResult])  # 0.1.0 knew only servers
    return [(any_kind if b'{"kind":' in body else untagged).decode(body) for body in whole]


def _append(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]
    os.fdatasync(file)


def _replace(path: Path, entries: Iterable[_Entry]) -> int:
    """Put a new file in the journal's place, all or nothing, and return it open."""
    content = green.blocking(lambda: b"".join([HEADER, b"\n", *map(_line, entries)]))
    write_private(path, content, draft=path.with_suffix(".new"))
    return os.open(path, os.O_WRONLY | os.O_APPEND)
