"""Snapshots, against a private daemon and real QEMU."""

import json
import os
import shutil
import subprocess

import pytest

pytest.importorskip("libvirt")

from compute_agent.drivers import DriverError, Power
from compute_agent.drivers.libvirt import snapshots
from hostler.images.inspection import inspect_file
from hostler.model.moves import MoveKind
from tests.support.samples.boot_images import sectors_written
from tests.unit.compute_agent.drivers.conftest import KeptUpload
from tests.unit.compute_agent.drivers.moving import Pair

pytestmark = pytest.mark.xdist_group("libvirt")


class Death(BaseException):
    pass


@pytest.fixture
def pair(tmp_path, libvirtd, second_libvirtd):
    yield Pair(tmp_path, (libvirtd, second_libvirtd))
    second_libvirtd.clear()


@pytest.fixture
def upload(tmp_path):
    return KeptUpload(tmp_path / "uploaded")


@pytest.fixture
def slow(monkeypatch):
    """QEMU's copy stands still, once it has begun, until the test calls what this gives."""
    import libvirt_qemu

    begin, domains = snapshots._begin_backup, []

    def set_speed(speed):
        def ask(name, **arguments):
            text = json.dumps({"execute": name, "arguments": arguments})
            return json.loads(libvirt_qemu.qemuMonitorCommand(domains[-1], text, 0))["return"]

        (job,) = ask("query-block-jobs")
        ask("block-job-set-speed", device=job["device"], speed=speed)

    def begin_slowly(connection, server_id, *arguments):
        begin(connection, server_id, *arguments)
        domains.append(connection.lookupByUUIDString(server_id))
        set_speed(1)

    monkeypatch.setattr(snapshots, "_begin_backup", begin_slowly)
    return lambda: set_speed(0)


def snapshot(pair, upload, end=None):
    end, generation = end or pair.a, next(pair.generations)
    end.driver.snapshot(pair.id, generation, upload)
    assert end.state()[1] == generation
    assert not list(end.home.glob("snapshot-*"))
    assert inspect_file(upload.path, "qcow2") == pair.spec.root_gb * 2**30
    subprocess.run([shutil.which("qemu-img"), "check", "-q", upload.path], check=True)
    return sectors_written(upload.path)


def boot_large(pair):
    """Its copy lasts long enough to be slowed down."""
    pair.boot(running=False, root_gb=200)
    pair.a.driver.start(pair.id, next(pair.generations))
    pair.a.await_writes()


def test_a_running_guest_is_copied_as_at_one_instant_and_never_stops(pair, upload, slow):
    boot_large(pair)
    before, meanwhile = pair.a.written(), []

    def write_on():
        if not meanwhile and pair.a.daemon.domain(pair.id).jobStats()["type"]:
            meanwhile.append(len(pair.a.await_writes()))
            pair.a.await_writes()
            meanwhile.append(pair.a.written())
            slow()

    upload.on_check = write_on
    assert before <= snapshot(pair, upload) < meanwhile[1]
    pair.a.assert_never_interrupted()


@pytest.mark.parametrize("verb", ["pause", "stop", "suspend"])
def test_a_guest_that_stands_still_is_copied_whole_and_keeps_its_power(pair, upload, verb):
    pair.boot(ephemeral_gb=1)
    getattr(pair.a.driver, verb)(pair.id, next(pair.generations))
    power = pair.a.state()[0]
    assert snapshot(pair, upload) == pair.a.written() > 0
    assert pair.a.state()[0] is power
    if verb == "suspend":
        pair.a.driver.wake(pair.id, next(pair.generations))
        pair.a.assert_never_interrupted()


def test_a_disk_that_the_agent_may_not_read_comes_through_libvirt(pair, upload, monkeypatch):
    pair.boot()
    pair.a.driver.stop(pair.id, next(pair.generations))
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, *a, **k: "root.qcow2" not in str(path) and access(path, *a, **k)
    )
    assert snapshot(pair, upload) == pair.a.written() > 0


def test_a_guest_that_came_paused_is_copied_and_stays_paused(pair, upload):
    pair.boot()
    pair.a.driver.pause(pair.id, next(pair.generations))
    pair.prepare(MoveKind.LIVE)
    pair.send()
    pair.arrive()
    assert snapshot(pair, upload, pair.b) == pair.b.written() > 0
    assert pair.b.state()[0] is Power.PAUSED


def test_a_guest_that_ends_meanwhile_is_copied_as_it_ended(pair, upload, slow):
    boot_large(pair)
    domain = pair.a.daemon.domain(pair.id)
    upload.on_check = lambda: domain.isActive() and domain.jobStats()["type"] and domain.destroy()
    assert snapshot(pair, upload) == pair.a.written() > 0


@pytest.mark.parametrize("trouble", ["unwanted", "full disk", "cancelled", "agent dies"])
def test_a_copy_that_is_given_up_leaves_nothing_and_harms_no_guest(
    pair, upload, slow, monkeypatch, trouble
):
    boot_large(pair)
    domain, before = pair.a.daemon.domain(pair.id), pair.a.state()

    def strike():
        if not domain.jobStats()["type"]:
            return
        if trouble == "full disk":
            patch.setattr(pair.a.driver._store, "has_room", lambda: False)
        elif trouble == "cancelled":
            domain.abortJob()
        elif trouble == "agent dies":
            patch.setattr(snapshots.Snapshots, "_clean_up", lambda *_: None)
            raise Death
        else:
            raise DriverError("It is not wanted.")

    upload.on_check = strike
    said = {"unwanted": "not wanted", "full disk": "no room", "cancelled": "did not finish"}
    with (
        monkeypatch.context() as patch,
        pytest.raises((DriverError, Death), match=said.get(trouble)),
    ):
        pair.a.driver.snapshot(pair.id, 9, upload)
    if trouble == "agent dies":
        assert domain.jobStats()["type"] and list(pair.a.home.glob("snapshot-*"))
        pair.a.reconfigure()
    assert (pair.a.state(), upload.path.exists()) == (before, False)
    assert not domain.jobStats()["type"] and not list(pair.a.home.glob("snapshot-*"))
    pair.a.assert_never_interrupted()
