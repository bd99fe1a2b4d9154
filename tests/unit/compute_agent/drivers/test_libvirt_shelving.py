"""Saving each disk of a guest, and making a guest from them, against real QEMU."""

import os

import pytest

pytest.importorskip("libvirt")

from msgspec.structs import replace

from compute_agent.drivers import DiskKind, DriverError, Power
from compute_agent.drivers.libvirt import snapshots
from tests.support.samples.boot_images import cached
from tests.unit.compute_agent.drivers.conftest import KeptUpload

pytestmark = pytest.mark.xdist_group("libvirt")

FILES = ("ephemeral.raw", "swap.raw", "nvram")
# Were its format guessed, this would have a file of the host's saved as the disk.
LOOKS_LIKE_QCOW2 = b"QFI\xfb\0\0\0\3"


def saved_and_discarded(real, spec):
    saved, upload = {}, KeptUpload(real.folder / "uploaded")
    for generation, kind in enumerate(DiskKind, start=2):
        real.driver.save_disk(real.id, generation, kind, upload)
        assert real.state() == (Power.OFF, generation)
        saved[kind] = cached(real.folder, upload.path.read_bytes(), "qcow2")
    real.driver.discard(real.id)
    assert not (real.folder / "guests" / real.id).exists()
    return replace(spec, image=None, saved_disks=saved)


def contents(folder):
    found = {}
    for name in (name for name in FILES if (folder / name).exists()):
        with (folder / name).open("rb") as file:
            found[name] = file.read(8 * 2**20), file.seek(0, os.SEEK_END)
    return found


@pytest.mark.parametrize("case", ["plain", "no variables", "left to root"])
def test_each_disk_comes_back_as_it_was(real, monkeypatch, case):
    spec, home = real.spec(ephemeral_gb=1, swap_mb=8), real.folder / "guests" / real.id
    real.driver.rebuild(real.id, 1, spec, running=False)
    with (home / "1" / "ephemeral.raw").open("r+b") as disk:
        disk.write(LOOKS_LIKE_QCOW2)
    if case != "no variables":
        (home / "1" / "nvram").write_bytes(os.urandom(4096))
    before = contents(home / "1")
    with monkeypatch.context() as patched:
        if case == "left to root":
            patched.setattr(snapshots.os, "access", lambda path, mode: mode != os.R_OK)
        spec = saved_and_discarded(real, spec)
    real.driver.spawn(real.id, 9, spec)
    assert real.state() == (Power.RUNNING, 9)
    assert contents(home / "9") == before
    assert not (home / "9" / "packed").exists()


def test_no_disk_of_a_guest_that_runs_is_saved(real):
    real.driver.spawn(real.id, 1, real.spec())
    with pytest.raises(DriverError, match="started again"):
        real.driver.save_disk(real.id, 2, DiskKind.ROOT, KeptUpload(real.folder / "uploaded"))
