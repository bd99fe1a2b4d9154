"""Guests' files: that they outlast failures, who can read them, and a file system that fills."""

import errno
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from compute_agent.drivers import DriverError
from hostler.model.errors import ConfigError
from hostler.model.topology import CellFit, Fit
from tests.support.samples.boot_images import WRITES, letters, sectors_written
from tests.support.services import require
from tests.support.waiting import until
from tests.unit.compute_agent.drivers.conftest import DriverHost

pytestmark = pytest.mark.xdist_group("libvirt")

NO_SUCH_CPU = Fit(cells=(CellFit(0, (0,), 32, pins=((0, 1000),)),), page_kib=4)
QEMU, STRANGER = 64055, 64056


def sets(host):
    return sorted(path.name for path in (host.folder / "guests" / host.id).glob("*/"))


def console(host):
    return host.driver.console_log(host.id, 2**20).decode()


@pytest.mark.parametrize("undefined", [False, True])
def test_a_rebuild_whose_guest_does_not_start_keeps_the_old_disks(real, libvirtd, undefined):
    real.driver.rebuild(real.id, 1, real.spec("old"), running=False)
    if undefined:
        libvirtd.domain(real.id).undefine()
    with pytest.raises(DriverError, match="libvirt"):
        real.driver.rebuild(real.id, 2, real.spec("new", fit=NO_SUCH_CPU), running=True)
    assert (sets(real), real.state()) == (["1"], None if undefined else ("off", 1))
    if undefined:
        real.driver.rebuild(real.id, 3, real.spec("new"), running=False)
        assert sets(real) == ["3"]
    else:
        real.driver.start(real.id, 3)
        until(lambda: console(real) == "old\n", "the old system")


def rebuild_and_die(host, monkeypatch, spec, at):
    from compute_agent.drivers.libvirt import domains

    def dying(*_):
        raise SystemExit

    host.driver.rebuild(host.id, 1, host.spec("old"), running=False)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(domains, at, dying)
        host.driver.rebuild(host.id, 2, spec, running=True)
    host.driver = host.restarted()


def test_a_rebuild_that_died_and_then_fails_puts_the_old_guest_back(real, monkeypatch):
    spec = real.spec("new", fit=NO_SUCH_CPU)
    rebuild_and_die(real, monkeypatch, spec, at="run")
    with pytest.raises(DriverError, match="libvirt"):
        real.driver.rebuild(real.id, 2, spec, running=True)
    assert (sets(real), real.driver._store.used_by(real.id, real.host).name) == (["1"], "1")
    real.driver.start(real.id, 3)
    until(lambda: console(real) == "old\n", "the old system")


def test_a_rebuild_that_died_after_it_removed_the_old_disks_keeps_the_new(real, monkeypatch):
    rebuild_and_die(real, monkeypatch, real.spec("new"), at="record")
    with pytest.raises(DriverError, match="libvirt"):
        real.driver.rebuild(real.id, 2, real.spec("new", fit=NO_SUCH_CPU), running=True)
    assert sets(real) == ["2"]


def open_to_others(folder):
    found = [folder / "guests", folder / "image-cache"]
    found += [path for each in found for path in each.rglob("*") if path.is_file()]
    return [path.name for path in found if path.stat().st_mode & 0o007]


def test_no_file_is_open_to_others_and_old_ones_are_closed_under_a_running_guest(real, libvirtd):
    real.driver.spawn(real.id, 1, real.spec(then=WRITES, swap_mb=1))
    assert open_to_others(real.folder) == []
    (real.folder / "image-cache" / f"{'0' * 128}.raw").touch()
    for path in real.folder.rglob("*"):
        path.chmod(0o711 if path.is_dir() else 0o644)
    real.driver = real.restarted()
    assert open_to_others(real.folder) == []
    before = len(console(real))
    until(lambda: len(console(real)) > before + 8, "the guest to write on")


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def can_read(uid, path):
    user = {"user": uid, "group": uid, "extra_groups": []}
    return subprocess.run(["cat", path], capture_output=True, **user).returncode == 0


def no_access_lists(*_):
    raise OSError(errno.EOPNOTSUPP, "not supported")


@pytest.mark.slow
@pytest.mark.parametrize("access_lists", [True, False])
def test_only_qemus_user_is_let_in(real, public_folder, monkeypatch, access_lists):
    from compute_agent.drivers.libvirt.connection import Progress
    from compute_agent.drivers.libvirt.disks import DiskStore
    from compute_agent.drivers.libvirt.disks.files import Account

    require(os.geteuid() == 0, "only root can read as other users")
    if not access_lists:
        monkeypatch.setattr(os, "setxattr", no_access_lists)
    images, qemu = real.driver._images, Account(QEMU, QEMU)
    store = DiskStore(public_folder / "guests", "host-1", images, Progress(), qemu=qemu)
    disks = store.make(real.id, 1, real.spec())
    assert (can_read(QEMU, disks.base.path), can_read(STRANGER, disks.base.path)) == (True, False)
    disks.console_log.chmod(0o644)  # whatever mode libvirt may give a file
    assert not can_read(STRANGER, disks.console_log)


def test_a_folder_that_cannot_be_closed_stops_the_agent_with_the_cure(real, monkeypatch):
    from compute_agent.drivers.libvirt.disks import DiskStore
    from compute_agent.drivers.libvirt.disks.files import Account

    def not_allowed(*_):
        raise PermissionError

    monkeypatch.setattr(os, "setxattr", no_access_lists)
    monkeypatch.setattr(os, "chown", not_allowed)
    with pytest.raises(ConfigError, match=f"run chgrp {QEMU} {real.folder}/guests"):
        DiskStore(real.folder / "guests", "host-1", None, None, qemu=Account(QEMU, QEMU))


@pytest.fixture
def small_disk(tmp_path, libvirtd):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    require(subprocess.run(mount).returncode == 0, "a file system cannot be mounted here")
    yield tmp_path
    libvirtd.clear()
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
def test_a_guest_whose_host_disk_fills_is_shown_so_and_goes_on_with_room(small_disk, libvirtd):
    host = DriverHost(
        small_disk, "libvirt", libvirt={"connection_uri": libvirtd.uri, "virt_type": "qemu"}
    )
    host.driver.spawn(host.id, 1, host.spec("up", WRITES))
    until(lambda: "ABC" in console(host), "the guest's writes")
    with suppress(OSError):
        (small_disk / "filler").write_bytes(b"x" * 2**23)
    until(lambda: host.driver.guest(host.id).power != "running", "the guest to pause")
    host.driver.resume_if_room(host.id)
    assert host.state() == ("disk-full", 1)
    before = len(console(host))
    (small_disk / "filler").unlink()
    host.driver.resume_if_room(host.id)
    until(lambda: len(console(host)) > before + 2, "more writes")
    libvirtd.domain(host.id).suspend()
    host.driver.resume_if_room(host.id)
    assert host.state() == ("paused", 1)
    text = console(host).removeprefix("up\n")
    assert text == letters(len(text))
    assert sectors_written(small_disk / "guests" / host.id / "1/root.qcow2") >= len(text)


@pytest.mark.slow
def test_a_driver_starts_where_not_even_an_empty_file_can_be_made(small_disk, libvirtd):
    options = {"connection_uri": libvirtd.uri, "virt_type": "qemu"}
    host = DriverHost(small_disk, "libvirt", libvirt=options)
    host.driver.rebuild(host.id, 1, host.spec(), running=False)
    (small_disk / "storage.json").unlink()  # as at the first start after an upgrade
    space = os.statvfs(small_disk)
    no_more_files = f"remount,nr_inodes={space.f_files - space.f_ffree}"
    subprocess.run(["mount", "-o", no_more_files, small_disk], check=True)
    driver = host.restarted()
    assert driver._store.direct_io == host.driver._store.direct_io
    driver.destroy(host.id)
    assert sets(host) == []
