"""A real guest is shelved on one host, and finds its disks on another."""

import pytest

from tests.integration.libvirt.test_moves import (
    FIRST,
    LIVE,
    SECOND,
    assert_only_on,
    cloud_on,
    do,
)
from tests.support.samples.boot_images import WRITES, letters, sectors_written

pytestmark = pytest.mark.xdist_group("real-guests")

MARK, MARK_AT = b"written before the shelve", 4 * 2**20
OTHER_DISKS = ("ephemeral.raw", "swap.raw")


def shelve(real, server_id):
    assert do(real, server_id, "shelve") == ("SHELVED_OFFLOADED", None)
    assert not [*real.local.state.root.glob("hosts/*/guests/*"), *real.storage.glob("*/")]
    assert [daemon.names() for daemon in real.hypervisors.values()] == [[], []]


def marks(real, server_id):
    found = []
    for name in OTHER_DISKS:
        with real.root_disk(server_id).with_name(name).open("rb") as disk:
            disk.seek(MARK_AT)
            found.append(disk.read(len(MARK)))
    return found


@pytest.mark.parametrize("storage", ["local", pytest.param("shared", marks=pytest.mark.slow)])
def test_a_guest_reads_on_another_host_what_it_wrote(storage, tmp_path_factory):
    with cloud_on(storage, tmp_path_factory, "", bandwidth=0) as real:
        real.flavor("three-disks", swap=8, **{"OS-FLV-EXT-DATA:ephemeral": 1})
        server_id = real.boot(real.upload("up", WRITES), "three-disks", host=FIRST).id
        real.await_letters(server_id)
        do(real, server_id, "os-stop")
        written, root = len(real.console(server_id)) - len("up\n"), real.root_disk(server_id)
        on_disk = sectors_written(root)
        assert on_disk >= written > 0
        for name in OTHER_DISKS:
            with root.with_name(name).open("r+b") as disk:
                disk.seek(MARK_AT)
                disk.write(MARK)

        shelve(real, server_id)
        assert do(real, server_id, "unshelve", {"host": SECOND}) == ("ACTIVE", SECOND)
        # It reads its sectors until one is missing, and goes on with that one's letter.
        assert real.await_letters(server_id).removeprefix("up\n")[0] == letters(on_disk + 1)[-1]
        assert marks(real, server_id) == [MARK, MARK]

        # Its disk rests on an image that is deleted.
        assert real.image("GET", "/v2/images", name="web-shelved")["images"] == []
        assert do(real, server_id, "migrate") == ("VERIFY_RESIZE", FIRST)
        do(real, server_id, "confirmResize")
        assert do(real, server_id, "os-migrateLive", LIVE) == ("ACTIVE", SECOND)
        assert_only_on(real, server_id, SECOND)
        real.await_letters(server_id)

        shelve(real, server_id)
        do(real, server_id, "unshelve")
        real.await_letters(server_id)
        do(real, server_id, "os-stop")
        assert sectors_written(real.root_disk(server_id)) > on_disk + 4
        assert marks(real, server_id) == [MARK, MARK]

        do(real, server_id, "rebuild", {"imageRef": real.server(server_id).body["image"]["id"]})
        assert sectors_written(real.root_disk(server_id)) == 0
        real.clear()
