"""The state directory: where a local cloud keeps its files, and the lock on them."""

import argparse
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostler.cli.local import pids
from hostler.model.errors import ConfigError

# What each start writes anew.
_REPLACED = (
    *("openrc", "demo-openrc", "clouds.yaml"),
    *("etc/fleet.ini", "etc/*-[0-9]*.conf", "etc/capabilities-*.xml"),
)


def add_state_dir_argument(parser: argparse.ArgumentParser) -> None:
    default = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "hostler")
    parser.add_argument(
        "--state-dir",
        type=Path,
        default=default,
        metavar="DIR",
        help="where the cloud keeps its files (default: %(default)s)",
    )


class StateDir:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        # The path goes into ini files and a database URL.
        if not str(self.root).isprintable() or {"?", "%"} & set(str(self.root)):
            raise ConfigError(f"--state-dir {self.root} may not hold ?, % or control characters")
        self.etc = self.root / "etc"
        self.log = self.root / "log"
        self.run = self.root / "run"
        self.data = self.root / "data"
        self.hypervisors = self.root / "hypervisors"
        self.fleet_file = self.etc / "fleet.ini"
        self.settings_file = self.data / "settings.json"
        self.lock_file = self.run / "supervisor.lock"
        self._lock: int | None = None

    def create(self) -> None:
        if not (self.lock_file.exists() or self.settings_file.exists()):
            for path in (each for pattern in _REPLACED for each in self.root.glob(pattern)):
                raise ConfigError(
                    f"--state-dir {self.root} is not a cloud's folder, and {path} would be "
                    "replaced; choose an empty or a new one"
                )
        for folder in (self.root, self.etc, self.log, self.run, self.data):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def real_host_folder(self, host: str) -> Path:
        """QEMU may run as another user, who must pass through to guests' disks."""
        path = self.root / "hosts" / host
        for folder in (self.root, path.parent, path):
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(folder.stat().st_mode | 0o011)
        return path

    def config_file(self, process_name: str) -> Path:
        return self.etc / f"{process_name}.conf"

    def key_file(self, agent: str) -> Path:
        return self.data / f"{agent}.key"

    def try_lock(self) -> bool:
        """The kernel drops the lock with its holder, so it is never stale."""
        descriptor = os.open(self.lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        os.ftruncate(descriptor, 0)
        self._lock = descriptor
        return True

    def become_supervisor(self) -> bool:
        if not self.try_lock():
            return False
        self.lock_file.write_text(str(pids.identify(os.getpid())))
        return True

    def supervisor(self) -> pids.Identity | None:
        return pids.read_if_alive(self.lock_file)

    def unlock(self) -> None:
        if self._lock is not None:
            os.ftruncate(self._lock, 0)
            os.close(self._lock)
            self._lock = None


@contextmanager
def explained_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        subject = error.filename or "--state-dir"
        raise ConfigError(f"cannot use {subject}: {error.strerror or error}") from None
