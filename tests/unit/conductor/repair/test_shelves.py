"""Shelved servers in a ledger that has gone back in time."""

import hashlib

import pytest
from msgspec.structs import replace

from hostler.ledger import images
from hostler.model.errors import Conflict
from hostler.model.guest_specs import UploadOffer
from hostler.model.guests import Power
from hostler.model.images import ImageStatus
from hostler.model.recovery import GuestDetails
from hostler.model.servers import State, Task
from tests.support.manual import MEMBER, finish_task, get_server, quota_usage
from tests.unit.conductor.repair.steps import (
    advice_after_repair,
    audit_codes,
    back_up,
    boot,
    cloud_for_repairs,
    repair_actions,
    report_guests,
    restore_backup,
)

DATA = b"disk" * 128


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_repairs(make_cloud, DEFAULT={"shelved_offload_time": 30})


def answer(cloud, server, power):
    server = get_server(cloud, server)
    guests = cloud.agents.guests[server.host]
    guests[server.id] = replace(guests[server.id], power=power, generation=server.generation)
    finish_task(cloud, server, power=power)
    return get_server(cloud, server)


def uploaded(cloud):
    """A server whose image is whole, though its host has yet to say so."""
    server = boot(cloud, "a")
    cloud.operations.shelving.shelve(MEMBER, server.id)
    server = answer(cloud, server, Power.OFF)
    offer = UploadOffer("raw", len(DATA), hashlib.sha512(DATA).hexdigest(), False)
    cloud.operations.image_store.upload(server.snapshot.image_id, [DATA], len(DATA), offer)
    return server, server.snapshot.image_id


def shelved(cloud):
    server, image_id = uploaded(cloud)
    return answer(cloud, server, Power.OFF), image_id


def offload(cloud, server):
    cloud.operations.shelving.offload(MEMBER, server.id)
    return answer(cloud, server, None)


def go_back(cloud):
    restore_backup(cloud)
    report_guests(cloud)


def image_of(cloud, image_id):
    return cloud.read(images.get_many, [image_id]).get(image_id)


def test_one_that_was_offloaded_since_is_offloaded(cloud):
    server, image_id = shelved(cloud)
    back_up(cloud)
    offload(cloud, server)
    go_back(cloud)
    assert "mark-offloaded" in repair_actions(cloud)
    found = get_server(cloud, server)
    assert (found.state, found.host) == (State.SHELVED_OFFLOADED, None)
    assert (quota_usage(cloud).instances, image_of(cloud, image_id).shelf_of) == (1, server.id)


def test_a_guest_that_is_newer_than_its_image_is_never_offloaded(cloud):
    server, image_id = shelved(cloud)
    back_up(cloud)
    cloud.operations.shelving.unshelve(MEMBER, server.id)
    answer(cloud, server, Power.OFF)  # it ran, and then shut itself down
    go_back(cloud)
    cloud.operations.shelving.offload_due()
    with pytest.raises(Conflict, match="newer than its image"):
        cloud.operations.shelving.offload(MEMBER, server.id)
    assert get_server(cloud, server).task is None
    assert "adopt-guest" in repair_actions(cloud)
    assert (get_server(cloud, server).state, image_of(cloud, image_id)) == (State.STOPPED, None)


def test_one_that_has_not_changed_is_offloaded_after_the_repair(cloud):
    server, _ = shelved(cloud)
    back_up(cloud)
    go_back(cloud)
    assert set(repair_actions(cloud)) == {"end-hold"}
    cloud.operations.shelving.offload_due()
    assert get_server(cloud, server).task is Task.OFFLOADING


def test_an_offloaded_one_that_was_unshelved_since_follows_its_guest(cloud):
    server, image_id = shelved(cloud)
    offload(cloud, server)
    back_up(cloud)
    cloud.agents.guests["b"][server.id] = GuestDetails(power=Power.RUNNING, generation=9)
    go_back(cloud)
    with pytest.raises(Conflict, match="another host has its guest"):
        cloud.operations.shelving.unshelve(MEMBER, server.id)
    assert "adopt-guest" in repair_actions(cloud)
    found = get_server(cloud, server)
    assert (found.state, found.host, image_of(cloud, image_id)) == (State.ACTIVE, "b", None)


def test_the_image_of_a_shelve_that_was_under_way_is_kept(cloud):
    server, image_id = uploaded(cloud)
    back_up(cloud)
    offload(cloud, answer(cloud, server, Power.OFF))
    go_back(cloud)
    assert "guest-missing" in advice_after_repair(cloud)
    image = image_of(cloud, image_id)
    assert (image.status, image.shelf_of) == (ImageStatus.ACTIVE, None)
    cloud.operations.image_store.sweep()
    assert (cloud.folder / "images" / image.data.file_id).read_bytes() == DATA


def test_the_audit_compares_shelves_with_images(cloud):
    server, image_id = shelved(cloud)
    offload(cloud, server)
    assert audit_codes(cloud) == set()
    image = image_of(cloud, image_id)
    with cloud.ledger.transaction() as tx:
        images.delete(tx, image)
        images.add(tx, replace(image, id="another"))
    assert advice_after_repair(cloud).keys() == {"shelved-image-missing", "shelved-image-leaked"}


def test_a_host_is_not_believed_that_its_image_is_whole(cloud):
    server = boot(cloud, "a")
    cloud.operations.shelving.shelve(MEMBER, server.id)
    answer(cloud, server, Power.OFF)
    assert answer(cloud, server, Power.OFF).task is Task.STARTING
