"""The store and a SQLite ledger on one small disk, whose free space follows from its files."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from conductor.purge import Purger
from hostler.ledger.engine import sqlite_space
from hostler.model.errors import TooLarge, Unavailable
from tests.support.samples.disks import MB, raw
from tests.unit.conductor.api.image.uploads import IMAGES, create, id_of, stored, upload

RESERVE = 16 * MB


@pytest.fixture
def disk(api, ledger_url, tmp_path, monkeypatch):
    """With nothing free, the ledger takes no write."""
    disk, begin = SimpleNamespace(size=RESERVE + 4 * MB, others=0), api.ledger.database.writing

    def free():
        files = [*Path(api.conf.images.store_path).glob("*"), *tmp_path.glob("*.reserve")]
        return disk.size - disk.others - sum(file.stat().st_size for file in files)

    def writing():
        if free() <= 0:
            raise Unavailable("database or disk is full")
        return begin()

    def fill():
        disk.others += free()

    disk.free, disk.fill = free, fill
    usage = lambda _: SimpleNamespace(total=disk.size, free=free())  # noqa: E731
    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(api.ledger.database, "writing", writing)
    return disk


@pytest.mark.parametrize("headers", [None, {"Transfer-Encoding": "chunked"}])
def test_an_upload_that_would_take_the_reserve_keeps_nothing(api, disk, headers):
    path = create(api.member)
    refusal = api.member.put(f"{path}/file", raw(5 * MB), headers=headers, expect=413)
    assert "reserved_disk_mb" in refusal.message and stored(api) == []
    api.member.put(f"{path}/file", raw(4 * MB), headers=headers, expect=204)


def test_uploads_at_once_leave_the_reserve_too(api, disk):
    def chunks():
        yield raw(MB)
        upload(api.stranger, raw(2 * MB))
        while True:
            assert disk.free() >= RESERVE
            yield raw(MB)

    with pytest.raises(TooLarge):
        api.operations.image_store.upload(id_of(create(api.member)), chunks(), 4 * MB)
    assert stored(api) == [raw(2 * MB)]


def test_an_upload_under_which_the_disk_fills_gives_its_room_back(api, disk):
    def chunks():
        yield raw(MB)
        disk.fill()
        yield raw(MB)
        raise OSError(28, "No space left on device")

    path = create(api.member)
    with pytest.raises(TooLarge):
        api.operations.image_store.upload(id_of(path), chunks(), None)
    assert stored(api) == [] and api.member.get(path).json["status"] == "queued"


def test_an_image_can_be_deleted_on_a_full_disk_but_not_from_under_a_server(api, disk):
    unused, used = upload(api.member, raw(MB)), upload(api.member, raw(MB, fill=b"used"))
    api.member.boot(imageRef=id_of(used))
    disk.fill()
    api.member.delete(used, expect=503)
    api.member.delete(unused, expect=204)
    assert stored(api) == [raw(MB, fill=b"used")]


def test_a_server_can_be_deleted_on_a_full_disk(api, disk):
    server = api.member.boot()
    sqlite_space.keep_reserve(api.ledger)
    disk.fill()
    api.member.post(IMAGES, {}, expect=503)
    api.member.delete(f"/servers/{server}", expect=204)


def test_a_deleted_image_is_purged_once_no_server_needs_it(any_api):
    api = any_api
    unused, used, kept = (upload(api.member, raw()) for _ in range(3))
    server = api.member.boot(imageRef=id_of(used))
    for path in (unused, used):
        api.member.delete(path, expect=204)

    def purged_after(days):
        api.ledger.clock = lambda: time.time() + days * 86_400
        try:
            return Purger(api.conf, api.ledger).purge().get("deleted images", 0)
        finally:
            api.ledger.clock = time.time

    assert [purged_after(29), purged_after(31)] == [0, 1]
    api.member.delete(f"/servers/{server}", expect=204)
    api.operations.image_store.sweep()
    assert purged_after(31) == 1
    api.member.get(kept, expect=200)
