"""A broker for one machine that needs no server: a folder for each queue, a file for each message.

A named pipe in each folder wakes the consumers, so that they need not poll quickly.
"""

import errno
import io
import itertools
import os
import selectors
import shutil
import time
import uuid
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hostler.rpc.drivers import broker
from hostler.rpc.drivers.broker import Message, Queue, WritesRefused
from hostler.rpc.drivers.url import BrokerUrl

_WAKEUP_PIPE = ".bell"
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class FileBroker:
    def __init__(self, url: BrokerUrl) -> None:
        self._root = Path(url.path, url.prefix)

    def producer(self) -> broker.Producer:
        return _Producer(self._root)

    def consumer(self, queue: Queue) -> broker.Consumer:
        _sweep(self._root / "replies", broker.REPLY_QUEUE_SECONDS)
        _sweep(self._root / "drafts", broker.REPLY_QUEUE_SECONDS)
        _sweep(self._root / "agents", broker.AGENT_QUEUE_SECONDS)
        return _Consumer(_make_folder(self._root, queue), queue.transient)


def _make_folder(root: Path, queue: Queue) -> Path:
    # A reply queue's name comes from a message, and must not lead out of the broker's folder.
    name = queue.name.replace("/", "%2F").replace("\0", "%00")[:200]
    kind = "replies" if queue.transient else "agents" if queue.per_agent else "queues"
    folder = root / kind / f"{name}.queue"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.mkfifo(folder / _WAKEUP_PIPE)
    return folder


def _open_pipe(folder: Path) -> io.FileIO:
    # Open at both ends, it neither waits for a peer nor reports the end of the file.
    return io.FileIO(os.open(f"{folder}/{_WAKEUP_PIPE}", os.O_RDWR | os.O_NONBLOCK), "r+")


def _sweep(folder: Path, idle_seconds: float) -> None:
    """Remove what dead processes left. A live consumer keeps touching its folder."""
    cutoff = time.time() - idle_seconds
    for entry in folder.glob("*"):
        with suppress(OSError):
            if entry.stat().st_mtime >= cutoff:
                continue
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


class _Producer:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._id = uuid.uuid4().hex
        self._serial = itertools.count()
        self._folders: dict[Queue, Path] = {}
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / "drafts").mkdir(exist_ok=True)
        self._draft = root / "drafts" / self._id
        with suppress(WritesRefused):
            self.probe()

    def push(self, messages: Sequence[Message]) -> None:
        folders = {message.queue: self._folder(message.queue) for message in messages}
        for queue, body, _ in messages:
            # A message appears in its queue whole, or not at all.
            self._write_draft(body)
            name = f"{time.time_ns():020d}-{next(self._serial):012d}-{self._id}"
            os.rename(self._draft, f"{folders[queue]}/{name}")  # noqa: PTH104 (a Path costs more)
        for folder in folders.values():
            with _open_pipe(folder) as pipe:
                pipe.write(b"!")

    def probe(self) -> None:
        self._folders.clear()
        self._write_draft(b"probe")
        self._draft.unlink()

    def close(self) -> None:
        self._draft.unlink(missing_ok=True)

    def _write_draft(self, body: bytes) -> None:
        try:
            self._draft.write_bytes(body)
        except OSError as error:
            if error.errno in _CANNOT_WRITE:
                raise WritesRefused(f"Its folder cannot be written: {error.strerror}") from None
            raise

    def _folder(self, queue: Queue) -> Path:
        # A reply folder may have gone since it was last used.
        if queue.transient:
            return _make_folder(self._root, queue)
        if queue not in self._folders:
            self._folders[queue] = _make_folder(self._root, queue)
        return self._folders[queue]


class _Consumer:
    def __init__(self, folder: Path, transient: bool) -> None:
        self._folder = folder
        self._transient = transient
        self._names: deque[str] = deque()
        self._pipe = _open_pipe(folder)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pipe, selectors.EVENT_READ)

    def take(self, limit: int) -> list[bytes]:
        if not self._names:
            self._look()
        # Files never block, so this is also where green threads let the others run.
        if self._names:
            time.sleep(0)
        else:
            self._selector.select(broker.POLL_SECONDS)
            self._look()
        bodies: list[bytes] = []
        while self._names and len(bodies) < limit:
            path = f"{self._folder}/{self._names.popleft()}"
            # Of several consumers, the one that removes the file has the message.
            with suppress(FileNotFoundError), io.FileIO(path) as file:
                body = file.readall()
                os.unlink(path)  # noqa: PTH108
                bodies.append(body)
        return bodies

    def cancel(self) -> list[bytes]:
        return []

    def close(self) -> None:
        self._selector.close()
        self._pipe.close()
        if self._transient:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _look(self) -> None:
        # Empty the pipe first: whatever arrives after the listing writes to it again.
        self._pipe.read(65536)
        names = os.listdir(self._folder)  # noqa: PTH208
        self._names.extend(sorted(name for name in names if not name.startswith(".")))
        os.utime(self._folder)
