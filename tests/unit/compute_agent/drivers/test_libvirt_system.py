"""As on a real host: libvirtd runs as root, and QEMU and the agent each as a user of its own."""

import os
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from hostler.model.moves import MoveKind
from tests.support.private_servers.libvirtd import SystemLibvirtd
from tests.support.samples.boot_images import sectors_written
from tests.unit.compute_agent.drivers.conftest import KeptUpload
from tests.unit.compute_agent.drivers.moving import Pair

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("libvirt")]

AGENT, STRANGER = 65534, 64102  # libvirt wants a user that it can look up, such as nobody


@pytest.fixture(scope="module")
def daemons():
    with closing(SystemLibvirtd()) as first, closing(SystemLibvirtd(like=first)) as second:
        yield first, second


@contextmanager
def as_user(uid):
    """Root stays the saved user, so there is a way back."""
    former, umask = os.getuid(), os.umask(0o066)  # as in the agent's unit
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(former, former, 0)
        os.umask(umask)


@pytest.fixture
def folder(daemons, monkeypatch):
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as agents:
        for each in (own, agents):
            Path(each).chmod(0o755)
        # The agent's user may be unable to read Python's files, so root loads what it will need.
        Pair(Path(own), daemons).boot(running=False)
        daemons[0].clear()
        os.chown(agents, AGENT, AGENT)
        monkeypatch.setenv("HOME", agents)
        yield Path(agents)
        for daemon in daemons:
            daemon.clear()


def readable_by_a_stranger(end):
    search = ["find", end.folder, end.home, "-type", "f", "-readable"]
    with as_user(0):
        user = {"user": STRANGER, "group": STRANGER, "extra_groups": []}
        found = subprocess.run(search, capture_output=True, cwd="/", **user).stdout.split()
        # It may know the names in folders that it cannot list.
        for path in end.home.glob("*/*"):
            if subprocess.run(["test", "-r", path], cwd="/", **user).returncode == 0:
                found.append(path)
    return found


@pytest.mark.parametrize("shared", [False, True], ids=["local", "shared"])
def test_a_guest_boots_moves_and_goes_and_no_stranger_can_read_its_files(folder, daemons, shared):
    with as_user(AGENT):
        boot_move_and_destroy(Pair(folder, daemons, shared))


def boot_move_and_destroy(pair):
    pair.boot(swap_mb=1)
    qemu = Path(f"/proc/{pair.a.daemon.pid(pair.id)}").stat().st_uid
    assert (qemu in (0, AGENT), readable_by_a_stranger(pair.a)) == (False, [])

    pair.a.reconfigure()
    pair.a.driver.rebuild(pair.id, next(pair.generations), pair.spec, running=True)
    pair.a.await_writes()

    pair.prepare(MoveKind.RESIZE, cached=False, root_gb=2)
    pair.send()
    pair.arrive()
    pair.confirm()
    pair.b.await_writes()
    assert readable_by_a_stranger(pair.b) == []

    pair.b.driver.suspend(pair.id, next(pair.generations))
    pair.b.reconfigure()
    pair.b.driver.wake(pair.id, next(pair.generations))
    pair.b.await_writes()
    upload = KeptUpload(pair.b.folder / "uploaded")
    for _ in ("running", "off"):
        pair.b.driver.snapshot(pair.id, next(pair.generations), upload)
        assert sectors_written(upload.path) > 0
        pair.b.driver.stop(pair.id, next(pair.generations))
    pair.b.driver.destroy(pair.id)
    assert not pair.b.home.exists()
