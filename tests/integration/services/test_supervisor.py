"""The service runtime under the supervisor, with a stand-in for the three services."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from hostler.cli.local import pids
from hostler.cli.local.child import Program
from hostler.cli.local.state import StateDir
from hostler.cli.local.supervisor import Supervisor
from hostler.model.errors import Unavailable
from hostler.runtime import sockets

STAND_IN = Path(__file__).parents[2] / "support/processes/stand_in_service.py"
NAME = "conductor-1"
WATCHDOG = 3.0  # a loaded machine can keep a healthy process silent for a second


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Supervised:
    def __init__(self, root):
        self.state = StateDir(root)
        self.state.create()
        self.listener = sockets.bind("127.0.0.1", 0, "the test")
        self.port = self.listener.getsockname()[1]
        self.supervisor = Supervisor(self.state)

    def command(self, config=""):
        path = self.state.config_file(NAME)
        path.write_text(f"[api]\nport = {self.port}\n{config}")
        return [sys.executable, "-P", str(STAND_IN), "--config-file", str(path)]

    def start(self, config="", **options):
        self.supervisor.launch([Program(NAME, self.command(config), self.listener, **options)])
        self.supervisor.wait_until_ready()
        return self.supervisor.pids()[NAME]

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def get(self, path="/"):
        with self.connect() as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def log(self, name=NAME):
        return (self.state.log / f"{name}.log").read_text()


@pytest.fixture
def service(tmp_path):
    service = Supervised(tmp_path)
    yield service
    running = service.supervisor.pids().values()
    service.supervisor.stop()
    service.listener.close()
    assert not any(map(pids.identify, running))
    assert not list(service.state.run.iterdir())


def test_a_dead_process_comes_back_and_no_connection_is_lost(service):
    first = service.start()
    assert service.get() == str(first)
    os.kill(first, signal.SIGKILL)
    until(lambda: not pids.identify(first))
    second = service.get()  # sent while nobody accepts
    assert second != str(first)
    assert (service.state.run / f"{NAME}.pid").read_text() == f"{second}\n"
    assert "ended with signal 9" in service.log("supervisor")


def test_a_frozen_process_is_replaced(service):
    first = service.start(watchdog=WATCHDOG)
    os.kill(first, signal.SIGSTOP)
    until(lambda: not pids.identify(first))
    assert service.get() != str(first)
    assert "has been silent" in service.log("supervisor")


def test_a_busy_process_is_spared_and_a_hung_one_is_not(service):
    first = service.start(watchdog=WATCHDOG)
    assert service.get(f"/busy/{WATCHDOG + 1}") == str(first)
    with pytest.raises(ConnectionError):
        service.get("/hang")
    until(lambda: "has been silent" in service.log("supervisor"))


def test_a_process_that_freezes_before_it_is_ready_is_ended(service):
    script = (
        "import os, signal; from hostler.runtime.systemd import notify; "
        "notify('WATCHDOG=1'); os.kill(os.getpid(), signal.SIGSTOP)"
    )
    service.supervisor.launch([Program(NAME, [sys.executable, "-c", script], watchdog=0.3)])
    with pytest.raises(Unavailable, match="ended with signal 9"):
        service.supervisor.wait_until_ready(timeout=60)


def test_stopping_finishes_requests_and_closes_idle_connections(service, tmp_path):
    pid = service.start()
    with service.connect() as idle, ThreadPoolExecutor() as pool:
        idle.request("GET", "/")
        idle.getresponse().read()
        slow = pool.submit(service.get, f"/slow/{tmp_path}/gate")
        until((tmp_path / "gate.began").exists)
        halted = pool.submit(service.supervisor.halt, NAME, signal.SIGTERM)
        assert idle.sock.recv(1) == b""
        (tmp_path / "gate").touch()
        assert slow.result() == str(pid)
        halted.result()
    assert "Traceback" not in service.log()
    assert service.supervisor.pids() == {}
    service.supervisor.revive(NAME)
    assert service.get() == str(service.supervisor.pids()[NAME])


def test_what_is_logged_and_what_is_shown(service):
    service.start(
        "[workarounds]\ndisable_group_policy_claims = true\n"
        "disable_group_policy_check_upcall = true"
    )
    service.get("/log/a%0Aforged%1B%25s")
    warning, *_, last = service.log().splitlines()
    assert "are both true" in warning
    assert last.endswith(r"Got a\nforged\x1b%s")
    assert "secret" not in service.get("/fail")


def test_a_failed_first_start_gives_the_services_own_message(service):
    with pytest.raises(Unavailable, match=r"conductor-1 could not start: .*did you mean listen\?$"):
        service.start("lisen = x")


def test_a_port_in_use_is_one_line(service):
    result = subprocess.run(service.command(), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (
        f"hostler-stand-in: cannot listen on 127.0.0.1:{service.port}: Address already in use; "
        "check [api] listen and [api] port\n"
    )


def test_a_crash_loop_backs_off(service):
    # The probe passes the first start; after that it dies at once, every time.
    command = ["/bin/sh", "-c", "test -e ran && exit 3; touch ran; exec sleep 60"]
    probes = iter([True])
    ran = service.state.root / "ran"
    service.supervisor.launch(
        [Program(NAME, command, probe=lambda: ran.exists() and next(probes, 0))]
    )
    service.supervisor.wait_until_ready()
    os.kill(service.supervisor.pids()[NAME], signal.SIGKILL)
    until(
        lambda: (
            (service.state.log / "supervisor.log").exists() and "0.4 s" in service.log("supervisor")
        )
    )
    delays = [line.split()[-2] for line in service.log("supervisor").splitlines()]
    assert delays[:3] == ["0.1", "0.2", "0.4"]


def test_a_stranger_cannot_speak_for_a_process(service):
    address = service.state.root / "address"
    command = ["/bin/sh", "-c", 'echo "$NOTIFY_SOCKET" > a; mv a address; exec sleep 60']
    service.supervisor.launch([Program(NAME, command)])
    until(address.exists)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"READY=1", "\0" + address.read_text().strip()[1:])
    with pytest.raises(Unavailable, match="was not ready"):
        service.supervisor.wait_until_ready(timeout=0.3)
