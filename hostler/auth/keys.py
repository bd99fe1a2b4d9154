"""The keys that sign tokens: files named 0, 1, 2 and so on. The highest signs, and all verify.

Key 0 is staged: it signs only after the next rotation, so every conductor knows it beforehand.
"""

import contextlib
import fcntl
import hmac
import itertools
import logging
import os
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from hostler.model.errors import ConfigError
from hostler.runtime.files import append_private, decode_text, explained, replacing

LOG = logging.getLogger(__name__)

REREAD_SECONDS = 1.0

T = TypeVar("T")

_KEY_BYTES = 32
_STAGED = "0"
_OPTION = "[identity] key_repository"


class Reloaded(Generic[T]):
    """What `load` reads from files that may change under a running process."""

    def __init__(self, load: Callable[[], T], clock: Callable[[], float] = time.monotonic) -> None:
        self._load, self._clock = load, clock
        self._value, self._read_at = load(), clock()
        self._failing = False

    def current(self) -> T:
        return self._value if self._clock() - self._read_at < REREAD_SECONDS else self.reread()

    def reread(self) -> T:
        """Files that cannot be read, perhaps in the middle of a copy, change nothing."""
        self._read_at = self._clock()
        try:
            self._value, self._failing = self._load(), False
        except ConfigError as error:
            if not self._failing:
                LOG.warning("The keys that were read before stay in use. %s", error)
            self._failing = True
        return self._value


class Keyring(Reloaded[list[bytes]]):
    """The first key signs. Before refusing a signature, try the keys of `reread` too."""

    def __init__(self, folder: str | Path, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(lambda: load_keys(folder), clock)


@lru_cache(maxsize=8)
def fernet(keys: tuple[bytes, ...], purpose: bytes) -> MultiFernet:
    """Each purpose has keys of its own, so that a ticket cannot pass for a token."""
    derived = (hmac.digest(key, purpose, "sha256") for key in keys)
    return MultiFernet(Fernet(urlsafe_b64encode(key)) for key in derived)


def decrypt(keys: MultiFernet, text: str) -> bytes:
    """It raises InvalidToken, also for the stray characters that Fernet would pass over."""
    with contextlib.suppress(ValueError):
        if urlsafe_b64encode(urlsafe_b64decode(text)).decode() == text:
            return keys.decrypt(text)
    raise InvalidToken


class Rotation(NamedTuple):
    signing: str | None  # the new signing key's name; None if no key had been staged
    removed: list[str]


def ensure_keys(folder: str | Path) -> None:
    """Make the first keys, unless there are some. Of racing callers, one wins."""
    folder = Path(folder)
    with explained(f"{_OPTION}: cannot write to {folder}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with updating(folder):
        if not _key_files(folder):
            _write_key(folder / "1")
            _write_key(folder / _STAGED)


def load_keys(folder: str | Path) -> list[bytes]:
    """The signing key first, then older ones, then the staged one."""
    keys = []
    try:
        for path in _key_files(Path(folder)):
            with contextlib.suppress(FileNotFoundError):  # a rotation has just removed it
                keys.append(_read_key(path))
    except OSError as error:
        raise ConfigError(f"{_OPTION}: cannot read {error.filename}: {error.strerror}") from None
    if not keys:
        raise ConfigError(f"{_OPTION}: {folder} holds no key")
    return keys


def rotate_keys(folder: str | Path, keep_seconds: float) -> Rotation:
    """Sign with the staged key, stage another, and remove those idle for `keep_seconds`."""
    folder = Path(folder)
    load_keys(folder)
    with updating(folder):
        staged, signing = folder / _STAGED, None
        if staged.exists():
            signing = _next_name(folder)
            _write_key(folder / signing, _read_key(staged))
        _write_key(staged)
        # A key stopped signing when the next was written.
        idle = [
            older
            for newer, older in itertools.pairwise(_key_files(folder))
            if older != staged and time.time() - newer.stat().st_mtime > keep_seconds
        ]
        return Rotation(signing, _remove(idle))


def seconds_since_rotation(folder: str | Path) -> float | None:
    """None if no earlier key is left."""
    with explained(f"{_OPTION}: cannot read {folder}"):
        used = [path for path in _key_files(Path(folder)) if path.name != _STAGED]
        return time.time() - used[0].stat().st_mtime if len(used) > 1 else None


def replace_keys(folder: str | Path) -> Rotation:
    """For keys that have leaked: keep none of them, the staged one included."""
    folder = Path(folder)
    with updating(folder):
        old = [path for path in _key_files(folder) if path.name != _STAGED]
        signing = _next_name(folder)
        _write_key(folder / signing)
        _write_key(folder / _STAGED)
        return Rotation(signing, _remove(old))


@contextlib.contextmanager
def updating(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, and make the changes durable."""
    with explained(f"{_OPTION}: cannot write to {folder}"):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _key_files(folder: Path) -> list[Path]:
    numbered = [path for path in folder.iterdir() if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name), reverse=True)


def _next_name(folder: Path) -> str:
    return str(max((int(path.name) for path in _key_files(folder)), default=0) + 1)


def _read_key(path: Path) -> bytes:
    with contextlib.suppress(ValueError):
        key = bytes.fromhex(decode_text(path.read_bytes(), ValueError))
        if len(key) >= _KEY_BYTES:
            return key
    raise ConfigError(f"{_OPTION}: {path} must hold at least {2 * _KEY_BYTES} hexadecimal digits")


def _write_key(path: Path, key: bytes | None = None) -> None:
    """A new one, unless it is given."""
    write_secret(path, (key or secrets.token_bytes(_KEY_BYTES)).hex())


def write_secret(path: Path, text: str) -> None:
    with replacing(path) as draft, append_private(draft) as file:
        if os.geteuid() == 0:  # or the conductors could not read what root has rotated
            owner = path.parent.stat()
            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
        file.write(f"{text}\n".encode())


def _remove(paths: list[Path]) -> list[str]:
    for path in paths:
        path.unlink()
    return [path.name for path in reversed(paths)]
