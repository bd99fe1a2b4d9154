"""Starts a cloud's services by forking a process that has imported them.

Imports are most of what a service's start costs. Each fork is a real process, with the session,
folder, environment and descriptors that the supervisor would give it, and runs the service's own
`__main__`, but with cheap password hashes. A cloud that `hostler up` starts in another process runs
the real commands.
"""

import _socket  # never made green
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib.metadata import entry_points

SERVICES = ("conductor", "scheduler", "compute_agent")
# What the services import once they have read their options.
_IMPORTED_LATE = (
    "compute_agent.drivers.simulated",
    "futurist",
    "hostler.rpc.drivers.rabbit_broker",
    "hostler.rpc.drivers.redis_broker",
    "kombu.messaging",
    "kombu.transport.pyamqp",
    "kombu.transport.redis",
    "psycopg",
    "pymysql",
    "re2",
    "requests",
    "sqlalchemy.dialects.mysql",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)
# scrypt's real cost is a tenth of a second for each password.
CHEAP_HASH_COST = (16, 1, 1)
_LISTENER_FD = 3
_MAX_REQUEST = 2**18


class ForkServer:
    """Its `start_process` takes the place of the supervisor's, which is `fallback`."""

    def __init__(self, fallback):
        self._fallback = fallback
        self._server = self._requests = None
        self._lock = threading.Lock()

    def start_process(self, program, folder, environment, log):
        if not any(service in program.command for service in SERVICES):
            return self._fallback(program, folder, environment, log)
        module, *arguments = program.command[program.command.index("-m") + 1 :]
        request = json.dumps([module, arguments, str(folder), environment]).encode()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            files = filter(None, (theirs, log, program.listener))
            socket.send_fds(self._connection(), [request], [each.fileno() for each in files])
        return ForkedProcess(ours)

    def close(self):
        if self._server:
            self._requests.close()
            self._server.wait()

    def _connection(self):
        with self._lock:
            if self._server is None:
                self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    self._server = subprocess.Popen(
                        [sys.executable, "-P", __file__],
                        stdin=theirs,
                        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": ""},
                        start_new_session=True,  # after Ctrl-C it still reports who has ended
                    )
            return self._requests


class ForkedProcess:
    """As much of `subprocess.Popen` as the supervisor uses."""

    def __init__(self, reports):
        self._reports = reports
        pid, pidfds, _, _ = socket.recv_fds(reports, 64, 1, socket.MSG_CMSG_CLOEXEC)
        assert pid, "the fork server has ended"
        self.pid, (self._pidfd,), self.returncode = int(pid), pidfds, None

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            self._reports.settimeout(timeout)
            try:
                self.returncode = int(self._reports.recv(64))
            except (BlockingIOError, TimeoutError):
                raise subprocess.TimeoutExpired(str(self.pid), timeout) from None
            self._reports.close()
            os.close(self._pidfd)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve():
    """It never waits in a green call, so no fork inherits a green thread."""
    wait_for_any, wait_for_child = select.select, os.waitpid  # before they are patched
    _preload()
    requests, children = _socket.socket(fileno=0), {}
    while True:
        for ready in wait_for_any([requests, *children], [], [])[0]:
            if ready is requests:
                request, fds, _, _ = socket.recv_fds(requests, _MAX_REQUEST, 3)
                if not request:
                    return
                if (pid := os.fork()) == 0:
                    requests.detach()
                    for _, reports in children.values():
                        reports.close()
                    _run_service(*json.loads(request), *fds[1:])
                reports, pidfd = _socket.socket(fileno=fds[0]), os.pidfd_open(pid)
                socket.send_fds(reports, [b"%d" % pid], [pidfd])
                children[pidfd] = pid, reports
                for fd in fds[1:]:
                    os.close(fd)
            else:
                pid, reports = children.pop(ready)
                with suppress(BrokenPipeError):
                    reports.send(b"%d" % os.waitstatus_to_exitcode(wait_for_child(pid, 0)[1]))
                reports.close()
                os.close(ready)


def _preload():
    from hostler.runtime import green

    green.patch()
    for name in (*(f"{service}.service" for service in SERVICES), *_IMPORTED_LATE):
        importlib.import_module(name)
    for group in ("hostler.filters", "hostler.weighers"):
        for point in entry_points(group=group):
            point.load()
    importlib.import_module("hostler.auth.passwords")._COST = CHEAP_HASH_COST
    gc.freeze()  # or each fork's first collection would copy every page


def _run_service(module, arguments, folder, environment, log, listener=None):
    from eventlet import hubs

    # This keeps it from being collected, when it would close a descriptor that is another's.
    inherited, status = hubs.get_hub(), 1
    try:
        os.setsid()
        os.chdir(folder)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        if listener:
            os.dup2(listener, _LISTENER_FD)
            environment |= {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": "1"}
        os.closerange(_LISTENER_FD + bool(listener), os.sysconf("SC_OPEN_MAX"))
        hubs.use_hub(inherited.__module__)  # an event loop of its own
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        sys.argv[1:] = arguments
        runpy.run_module(module, run_name="__main__")
    except SystemExit as ending:
        status = ending.code
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


if __name__ == "__main__":
    _serve()
