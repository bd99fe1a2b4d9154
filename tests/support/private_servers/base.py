"""What all private servers share: a folder, a port, and a tree of processes."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support import services
from tests.support.waiting import until

HOST = "127.0.0.1"


def find_program(*names, also_in=()):
    path = os.pathsep.join([*map(str, also_in), os.environ["PATH"], "/usr/sbin"])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    services.require(found is not None, f"{' or '.join(names)} is not installed")
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class PrivateServer:
    """A subclass gives `_prepare`, which returns the server's command, and `_is_ready`."""

    # Who runs it when the tests run as root, if it refuses to.
    account = None
    # What ends it for good, and has it give back all that it took from the system.
    last_signal = signal.SIGKILL

    def __init__(self, authority=None):
        self.authority = authority
        self._environment = dict(os.environ)
        self._process = None

    def __enter__(self):
        with ExitStack() as self._held:
            # pytest's own folders are closed to other users, and too long for a socket's path.
            self.folder = Path(self._held.enter_context(tempfile.TemporaryDirectory()))
            self.port = self._reserve_port()
            if self.authority:
                files = (self.authority.file, *self.authority.issue(HOST))
                self.ca, self.cert, self.key = (shutil.copy(each, self.folder) for each in files)
            self._user = {}
            if self.account and os.geteuid() == 0:
                entry = pwd.getpwnam(self.account)
                self._user = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
                for path in (self.folder, *self.folder.iterdir()):
                    os.chown(path, entry.pw_uid, entry.pw_gid)
            self._command = self._prepare()
            self._held.callback(self._end)
            self.start()
            self._furnish()
            self._held = self._held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def start(self):
        """Return once it serves."""
        self._process = self._spawn(self._command)

        def is_ready():
            assert self._process.poll() is None, f"the server did not start:\n{self.log()}"
            return self._is_ready()

        until(is_ready, lambda: f"the server to start:\n{self.log()}", timeout=180)

    def stop(self):
        """Kill it, with no chance to tidy up."""
        pids = self._frozen_pids()
        _signal(pids, signal.SIGKILL)
        self._process.wait()
        until(lambda: all(map(_has_ended, pids)), "the server to die")

    def freeze(self):
        self._frozen_pids()

    def thaw(self):
        _signal(self._frozen_pids(), signal.SIGCONT)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _furnish(self):
        """Runs after the first start."""

    def _end(self):
        if self._process is None or self._process.poll() is not None:
            return
        if self.last_signal != signal.SIGKILL:
            self.thaw()
            self._process.send_signal(self.last_signal)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
        self.stop()

    def _reserve_port(self):
        """The port stays bound, so that nobody is given it while the server is down."""
        holder = self._held.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        return holder.getsockname()[1]

    def _spawn(self, command):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._user,
            )

    def _run(self, *command):
        assert self._spawn(command).wait() == 0, self.log()

    def _frozen_pids(self):
        """Parents stop first, so that none starts a child unseen. PostgreSQL's share no group."""
        pids = [self._process.pid] if self._process.poll() is None else []
        for pid in pids:
            _signal([pid], signal.SIGSTOP)
            until(lambda pid=pid: _state(pid) in "TZX", "the server to freeze")
            pids += [
                int(path.name)
                for path in Path("/proc").iterdir()
                if path.name.isdigit() and _status(path.name)[1] == str(pid)
            ]
        return pids


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _status(pid):
    """The process's state and its parent."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return ["X", ""]


def _has_ended(pid):
    """Its sockets stay open until the last of its threads has gone."""
    try:
        return _state(pid) in "ZX" and len(list(Path(f"/proc/{pid}/task").iterdir())) <= 1
    except OSError:
        return True


def _state(pid):
    return _status(pid)[0]
