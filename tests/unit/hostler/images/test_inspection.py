import shutil
import subprocess

import pytest

from hostler.images.inspection import inspect_file, virtual_size
from hostler.model.errors import Invalid
from tests.support.samples.disks import GB, MB, qcow2, raw

BOOT_SECTOR = raw(510, b"\x90") + b"\x55\xaa"
ISO = bytes(32768) + b"\x01CD001".ljust(2048, b"\0")


@pytest.mark.parametrize(
    "data", [b"x", BOOT_SECTOR, ISO, BOOT_SECTOR + ISO[512:]], ids=["byte", "mbr", "iso", "hybrid"]
)
def test_a_raw_disk_is_as_large_as_its_file(data):
    assert virtual_size(data, len(data), "raw") == len(data)


@pytest.mark.parametrize("version", [2, 3])
def test_a_qcow2_disk_is_as_large_as_its_header_says(version):
    assert virtual_size(qcow2(5 * GB, version=version), 1024, "qcow2") == 5 * GB


REFUSALS = {
    "names a backing file": (qcow2(backing=b"base.img"), "qcow2"),
    "names a data file": (qcow2(features=4), "qcow2"),
    "feature that Hostler does not know": (qcow2(features=1 << 20), "qcow2"),
    "qcow2 version": (qcow2(version=1), "qcow2"),
    "encrypted": (qcow2(encryption=2), "qcow2"),
    "impossible size": (qcow2(2**63), "qcow2"),
    "is raw, but its data is qcow2": (qcow2(), "raw"),
    "is qcow2, but its data is raw": (qcow2()[:100], "qcow2"),
    "its data is vmdk": (b"KDMV".ljust(1024, b"\xff"), "raw"),
    "empty": (b"", "raw"),
}


@pytest.mark.parametrize("why", REFUSALS)
def test_a_bad_image_is_refused_with_the_cause(why):
    data, disk_format = REFUSALS[why]
    with pytest.raises(Invalid, match=why):
        virtual_size(data, len(data), disk_format)


@pytest.mark.skipif(not shutil.which("qemu-img"), reason="qemu-img is not installed")
def test_files_that_qemu_made_are_judged_alike(tmp_path):
    def made(name, *options):
        subprocess.run(["qemu-img", "create", "-q", *options, name, "4M"], cwd=tmp_path, check=True)
        return tmp_path / name

    assert inspect_file(made("plain", "-f", "qcow2"), "qcow2") == 4 * MB
    with pytest.raises(Invalid, match="backing file"):
        inspect_file(made("overlay", "-f", "qcow2", "-b", "plain", "-F", "qcow2"), "qcow2")
    with pytest.raises(Invalid, match="data file"):
        inspect_file(made("split", "-f", "qcow2", "-o", "data_file=other"), "qcow2")
    for other in ("vmdk", "vdi", "vhdx", "vpc", "qed"):
        with pytest.raises(Invalid, match="is raw, but"):
            inspect_file(made(other, "-f", other), "raw")
