"""Consoles, rebuilds, and hosts that reboot, leave or are impersonated."""

import uuid

import pytest

from hostler.cli.client import Refused
from hostler.ledger import images
from hostler.model.images import Image
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts(a="2c/4G"), pytest.mark.databases("sqlite")]


def new_image(cloud, **properties):
    image = Image(id=str(uuid.uuid4()), name=None, properties=properties)
    cloud.plane.ledger.write(lambda tx: images.add(tx, image))
    return {"imageRef": image.id}


def test_a_full_and_disabled_host_rebuilds_only_images_that_suit_it(cloud):
    server = cloud.member.boot("2c/4G")
    cloud.update_service(server.host, status="disabled")
    for properties, named in [
        ({"hw_architecture": "aarch64"}, "architecture aarch64"),
        ({"trait:CUSTOM_RARE": "required"}, "trait CUSTOM_RARE"),
    ]:
        with pytest.raises(Refused, match=named):
            cloud.member.act(server.id, "rebuild", new_image(cloud, **properties))
    image = new_image(cloud, hw_architecture="x86_64")
    cloud.member.act(server.id, "rebuild", image)
    rebuilt = cloud.settled(server.id)
    assert (rebuilt.status, rebuilt.body["image"]["id"]) == ("ACTIVE", image["imageRef"])

    hypervisor = cloud.hypervisor(server.host)
    hypervisor.hold_builds()
    cloud.member.act(server.id, "rebuild", image)
    until(hypervisor.held, "the rebuild to begin")
    cloud.member.delete(server.id)
    hypervisor.release_builds()
    assert cloud.all_settled() == []
    assert cloud.guests() == cloud.claims() == {}


def test_a_reboot_brings_back_the_running_guest_and_not_the_crashed_one(cloud):
    kept, crashed = cloud.member.boot(), cloud.member.boot()
    hypervisor = cloud.hypervisor(kept.host)
    hypervisor.set_power(crashed.id, "crashed")
    until(lambda: cloud.server(crashed.id).status == "SHUTOFF", "the host's report")
    assert cloud.server(crashed.id).body["OS-EXT-STS:power_state"] == 6
    hypervisor.reboot()
    until(lambda: hypervisor.guests()[kept.id] == "running", "the guest to start again")
    assert cloud.settled(kept.id).status == "ACTIVE"
    assert hypervisor.guests()[crashed.id] == "off"


def test_a_deleted_host_takes_no_server(cloud):
    server = cloud.member.boot()
    path = f"/os-services/{cloud.service(server.host)['id']}"
    with pytest.raises(Refused, match="empty") as refusal:
        cloud.admin.compute("DELETE", path)
    assert refusal.value.status == 409
    cloud.member.remove(server.id)
    with cloud.plane.paused("scheduler"):
        waiting = cloud.member.create()
        cloud.admin.compute("DELETE", path)
    assert cloud.settled(waiting).status == "ERROR"
    assert cloud.fleet() == {}
