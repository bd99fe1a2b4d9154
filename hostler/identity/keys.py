"""The keys that sign tokens: files named 1, 2 and so on. The highest signs, and all verify."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from hostler.model.errors import ConfigError

_KEY_BYTES = 32
_OPTION = "[identity] key_repository"


def ensure_keys(folder: str | Path) -> None:
    """Make the first key, unless there is one. Of racing callers, one wins."""
    folder = Path(folder)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _key_files(folder):
            return
        with tempfile.NamedTemporaryFile("w", dir=folder, prefix=".new-") as draft:
            print(secrets.token_hex(_KEY_BYTES), file=draft, flush=True)
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, folder / "1")
    except OSError as error:
        raise ConfigError(f"{_OPTION}: cannot write to {folder}: {error.strerror}") from None


def load_keys(folder: str | Path) -> list[bytes]:
    """Newest first."""
    try:
        keys = [_read_key(path) for path in _key_files(Path(folder))]
    except OSError as error:
        raise ConfigError(f"{_OPTION}: cannot read {error.filename}: {error.strerror}") from None
    if not keys:
        raise ConfigError(f"{_OPTION}: {folder} holds no key")
    return keys


def _key_files(folder: Path) -> list[Path]:
    numbered = [path for path in folder.iterdir() if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name), reverse=True)


def _read_key(path: Path) -> bytes:
    with contextlib.suppress(ValueError):
        key = bytes.fromhex(path.read_text(encoding="utf-8-sig"))
        if len(key) >= _KEY_BYTES:
            return key
    raise ConfigError(f"{_OPTION}: {path} must hold at least {2 * _KEY_BYTES} hexadecimal digits")
