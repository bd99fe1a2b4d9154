"""A bounded folder of verified images.

A guest holds a hard link to its image, so the cache may drop any file at any time. A file has its
name only once it is whole, verified and durable.
"""

import errno
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from compute_agent.images.download import Downloader, ImageError
from hostler.images import files
from hostler.images.inspection import inspect_file
from hostler.model.errors import ConfigError, Invalid
from hostler.model.guest_specs import ImageSource
from hostler.runtime.files import remove, replacing
from hostler.runtime.green import blocking

LOG = logging.getLogger(__name__)

_MB = 1024 * 1024
_ENTRY = re.compile(r"[0-9a-f]{128}\.(raw|qcow2)")
_DRAFT = ".part"
_PRIVATE = 0o400
# Another file system, one without links, too many links, or a file that libvirt has given away.
_CANNOT_LINK = (errno.EXDEV, errno.EOPNOTSUPP, errno.EMLINK, errno.EPERM)


class ImageCache:
    """Make one for a process. Any number of threads may use it."""

    def __init__(self, conf: ConfigOpts) -> None:
        self._folder = Path(conf.state_path) / "image-cache"
        self._most_bytes: int = conf.images.cache_size_mb * _MB
        self._downloader = Downloader(conf.images.ca_file, conf.images.fetch_timeout)
        self._lock = threading.Lock()
        self._users: dict[Path, list[Callable[[], None]]] = {}  # each is told of progress
        self._fetches: dict[Path, Future[None]] = {}
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.chmod(0o700)
            for draft in self._folder.glob(f"*{_DRAFT}"):
                remove(draft)
            # Making or removing a link sets a file's ctime.
            entries = [path for path in self._folder.iterdir() if _ENTRY.fullmatch(path.name)]
            self._by_age = dict.fromkeys(sorted(entries, key=lambda path: path.stat().st_ctime))
            for path in entries:
                found = path.stat()
                # One that a guest holds is for its driver to close, since QEMU must still read it.
                if found.st_nlink == 1 and found.st_mode & 0o077 and found.st_uid == os.geteuid():
                    path.chmod(_PRIVATE)
            self._trim()
        except OSError as error:
            raise ConfigError(f"state_path: cannot use {self._folder}: {error.strerror}") from None

    def link(
        self, source: ImageSource, destination: Path, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """Put the image at `destination`, in place of whatever is there, or raise `ImageError`.

        The file is shared with other guests, and must only be read. It may be closed to all but
        the agent.
        """
        entry = self._folder / f"{source.sha512}.{source.disk_format}"
        if not _ENTRY.fullmatch(entry.name):
            raise ImageError(source, "its checksum or its format is malformed")
        try:
            with self._using(entry, on_progress):
                self._ensure(source, entry)
                _place(entry, destination, on_progress)
        except OSError as error:
            raise ImageError(source, str(error)) from None

    def renew_ticket(self, source: ImageSource) -> None:
        self._downloader.renew_ticket(source)

    @contextmanager
    def _using(self, entry: Path, on_progress: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._users.setdefault(entry, []).append(on_progress)
            self._by_age.pop(entry, None)
            self._by_age[entry] = None
        try:
            yield
        finally:
            with self._lock:
                self._users[entry].remove(on_progress)
                if not self._users[entry]:
                    del self._users[entry]
            self._trim()

    def _ensure(self, source: ImageSource, entry: Path) -> None:
        """The first to ask fetches it, and the others share its success or its failure."""
        mine: Future[None] = Future()
        with self._lock:
            if entry.exists() and entry.stat().st_size == source.size:
                return
            fetch = self._fetches.setdefault(entry, mine)
        if fetch is mine:
            try:
                self._fetch(source, entry)
                mine.set_result(None)
            except BaseException as error:
                mine.set_exception(error)
            finally:
                with self._lock:
                    del self._fetches[entry]
        fetch.result()

    def _fetch(self, source: ImageSource, entry: Path) -> None:
        def tell_all_who_wait() -> None:
            for on_progress in tuple(self._users[entry]):
                on_progress()

        self._trim(coming=source.size)
        with _drafting(entry) as draft, draft.open("xb") as file:
            writer = files.SummingWriter(file, "sha512")
            self._downloader.fetch(source, writer, tell_all_who_wait)
            writer.finish()
            try:
                blocking(inspect_file, draft, source.disk_format)
            except Invalid as refusal:
                raise ImageError(source, str(refusal).removesuffix(".")) from None
            draft.chmod(_PRIVATE)
        LOG.info("Fetched image %s, of %d bytes", source.id, source.size)

    def _trim(self, coming: int = 0) -> None:
        """The oldest go first, but those that guests hold go last: they would free no space."""
        with self._lock:
            found = {path: path.stat() for path in self._by_age if path.exists()}
            excess = coming + sum(stat.st_size for stat in found.values()) - self._most_bytes
            for path in sorted(self._by_age, key=lambda p: p in found and found[p].st_nlink > 1):
                if path not in self._users and (excess > 0 or path not in found):
                    remove(path)
                    del self._by_age[path]
                    excess -= found[path].st_size if path in found else 0


def _place(entry: Path, destination: Path, on_progress: Callable[[], None]) -> None:
    with _drafting(destination) as draft:
        try:
            os.link(entry, draft)
        except OSError as error:
            if error.errno not in _CANNOT_LINK:
                raise
            _copy(entry, draft, on_progress)


def _copy(entry: Path, draft: Path, on_progress: Callable[[], None]) -> None:
    with entry.open("rb") as original, draft.open("xb") as copy:
        writer = files.SummingWriter(copy)
        for chunk in files.chunks_of(original, entry.stat().st_size):
            writer.write(chunk)
            on_progress()
        writer.finish()
    draft.chmod(_PRIVATE)


def _drafting(path: Path) -> AbstractContextManager[Path]:
    return replacing(path, path.with_name(path.name + _DRAFT))
