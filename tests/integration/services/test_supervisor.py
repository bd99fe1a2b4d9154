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


class Rig:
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
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    running = rig.supervisor.pids().values()
    rig.supervisor.stop()
    rig.listener.close()
    assert not any(map(pids.identify, running))
    assert not list(rig.state.run.iterdir())


def test_a_dead_process_comes_back_and_no_connection_is_lost(rig):
    first = rig.start()
    assert rig.get() == str(first)
    os.kill(first, signal.SIGKILL)
    until(lambda: not pids.identify(first))
    second = rig.get()  # sent while nobody accepts
    assert second != str(first)
    assert (rig.state.run / f"{NAME}.pid").read_text() == f"{second}\n"
    assert "ended with signal 9" in rig.log("supervisor")


def test_a_frozen_process_is_replaced(rig):
    first = rig.start(watchdog=WATCHDOG)
    os.kill(first, signal.SIGSTOP)
    until(lambda: not pids.identify(first))
    assert rig.get() != str(first)
    assert "has been silent" in rig.log("supervisor")


def test_a_busy_process_is_spared_and_a_hung_one_is_not(rig):
    first = rig.start(watchdog=WATCHDOG)
    assert rig.get(f"/busy/{WATCHDOG + 1}") == str(first)
    with pytest.raises(ConnectionError):
        rig.get("/hang")
    until(lambda: "has been silent" in rig.log("supervisor"))


def test_a_process_that_freezes_before_it_is_ready_is_ended(rig):
    script = (
        "import os, signal; from hostler.runtime.systemd import notify; "
        "notify('WATCHDOG=1'); os.kill(os.getpid(), signal.SIGSTOP)"
    )
    rig.supervisor.launch([Program(NAME, [sys.executable, "-c", script], watchdog=0.3)])
    with pytest.raises(Unavailable, match="ended with signal 9"):
        rig.supervisor.wait_until_ready(timeout=60)


def test_stopping_finishes_requests_and_closes_idle_connections(rig, tmp_path):
    pid = rig.start()
    with rig.connect() as idle, ThreadPoolExecutor() as pool:
        idle.request("GET", "/")
        idle.getresponse().read()
        slow = pool.submit(rig.get, f"/slow/{tmp_path}/gate")
        until((tmp_path / "gate.began").exists)
        halted = pool.submit(rig.supervisor.halt, NAME, signal.SIGTERM)
        assert idle.sock.recv(1) == b""
        (tmp_path / "gate").touch()
        assert slow.result() == str(pid)
        halted.result()
    assert "Traceback" not in rig.log()
    assert rig.supervisor.pids() == {}
    rig.supervisor.revive(NAME)
    assert rig.get() == str(rig.supervisor.pids()[NAME])


def test_what_is_logged_and_what_is_shown(rig):
    rig.start(
        "[workarounds]\ndisable_group_policy_claims = true\n"
        "disable_group_policy_check_upcall = true"
    )
    rig.get("/log/a%0Aforged%1B%25s")
    warning, *_, last = rig.log().splitlines()
    assert "are both true" in warning
    assert last.endswith(r"Got a\nforged\x1b%s")
    assert "secret" not in rig.get("/fail")


def test_a_failed_first_start_gives_the_services_own_message(rig):
    with pytest.raises(Unavailable, match=r"conductor-1 could not start: .*did you mean listen\?$"):
        rig.start("lisen = x")


def test_a_port_in_use_is_one_line(rig):
    result = subprocess.run(rig.command(), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (
        f"hostler-stand-in: cannot listen on 127.0.0.1:{rig.port}: Address already in use; "
        "check [api] listen and [api] port\n"
    )


def test_a_crash_loop_backs_off(rig):
    # The probe passes the first start; after that it dies at once, every time.
    command = ["/bin/sh", "-c", "test -e ran && exit 3; touch ran; exec sleep 60"]
    probes = iter([True])
    ran = rig.state.root / "ran"
    rig.supervisor.launch([Program(NAME, command, probe=lambda: ran.exists() and next(probes, 0))])
    rig.supervisor.wait_until_ready()
    os.kill(rig.supervisor.pids()[NAME], signal.SIGKILL)
    until(lambda: (rig.state.log / "supervisor.log").exists() and "0.4 s" in rig.log("supervisor"))
    delays = [line.split()[-2] for line in rig.log("supervisor").splitlines()]
    assert delays[:3] == ["0.1", "0.2", "0.4"]


def test_a_stranger_cannot_speak_for_a_process(rig):
    address = rig.state.root / "address"
    command = ["/bin/sh", "-c", 'echo "$NOTIFY_SOCKET" > a; mv a address; exec sleep 60']
    rig.supervisor.launch([Program(NAME, command)])
    until(address.exists)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"READY=1", "\0" + address.read_text().strip()[1:])
    with pytest.raises(Unavailable, match="was not ready"):
        rig.supervisor.wait_until_ready(timeout=0.3)
