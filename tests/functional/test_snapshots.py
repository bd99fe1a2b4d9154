"""Snapshots and backups. Whatever happens meanwhile, the image ends whole or gone."""

import pytest

from hostler.cli.client import Refused
from tests.support.waiting import until

pytestmark = pytest.mark.hosts(a="8c/16G")


def saved(cloud, server_id, user=None, **arguments):
    """The image as its owner sees it, once the server is done with it."""
    user = user or cloud.member
    image_id = user.snapshot(server_id, **arguments)
    cloud.settled(server_id)
    return cloud.member.images().get(image_id)


def test_a_snapshot_is_a_private_image_that_boots(cloud):
    server = cloud.member.boot()
    image_id = cloud.member.snapshot(server.id, "before", metadata={"purpose": "test"})
    assert cloud.server(server.id)[1:3] == ("ACTIVE", "image_snapshot")
    assert cloud.member.images()[image_id]["status"] == "queued"
    with pytest.raises(Refused, match="while it is snapshotting"):
        cloud.member.snapshot(server.id)
    assert cloud.settled(server.id).status == "ACTIVE"
    assert (
        cloud.member.images()[image_id].items()
        >= {
            "name": "before",
            "status": "active",
            "visibility": "private",
            "disk_format": "raw",
            "min_disk": 1,
            "instance_uuid": server.id,
            "image_type": "snapshot",
            "base_image_ref": server.body["image"]["id"],
            "purpose": "test",
            "img_hv_type": "simulated",
        }.items()
    )
    assert cloud.member.boot(imageRef=image_id).status == "ACTIVE"


def test_backups_rotate_by_type(cloud):
    server_id = cloud.member.boot().id
    for name, kind in (["1", "daily"], ["2", "weekly"], ["3", "daily"], ("4", "daily")):
        saved(cloud, server_id, name=name, backup_type=kind, rotation=2)
    assert sorted(image["name"] for image in cloud.member.images().values()) == ["2", "3", "4"]
    until(lambda: not cloud.violations(), "a clean audit")
