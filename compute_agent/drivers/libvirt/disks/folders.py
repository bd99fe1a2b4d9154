"""Making and removing guests' files and folders."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from hostler.runtime.green import blocking

# QEMU runs as another user. It may pass through, and libvirt gives it the files that it writes.
_FOLDER_MODE = 0o711
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def make(path: Path) -> None:
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(_FOLDER_MODE)


def remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        blocking(shutil.rmtree, folder)


def blank(path: Path, size: int = 0) -> Path:
    path.touch(0o600, exist_ok=False)
    os.truncate(path, size)
    return path


def has_direct_io(folder: Path) -> bool:
    probe = folder / f".direct-io-{os.urandom(8).hex()}"  # other hosts may be probing too
    try:
        probe.touch(0o600)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return any(_opens_directly(path) for path in folder.glob("*/*") if path.is_file())
    try:
        return _opens_directly(probe)
    finally:
        probe.unlink(missing_ok=True)


def _opens_directly(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return True
