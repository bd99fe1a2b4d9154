"""The quota `disk`, which Nova's quota sets do not have."""

import pytest

from hostler.cli.client import Refused
from hostler.ledger import schema
from tests.functional.steps.moves import moved

CLASS = "/os-quota-class-sets/default"


@pytest.fixture
def cloud(make_cloud):
    return make_cloud(hosts={"a": "8c/16G", "b": "8c/16G"})


def flavor(cloud, name, **disks):
    body = {"flavor": {"id": name, "name": name, "vcpus": 1, "ram": 512, **disks}}
    return cloud.admin.compute("POST", "/flavors", body)["flavor"]["id"]


def quota_set(cloud):
    return f"/os-quota-sets/{cloud.member.project_id}"


def set_limit(cloud, disk, **query):
    body = {"quota_set": {"disk": disk}}
    return cloud.admin.compute("PUT", quota_set(cloud), body, **query)["quota_set"]


def in_use(cloud):
    detail = cloud.member.compute("GET", f"{quota_set(cloud)}/detail", disk=True)
    return detail["quota_set"]["disk"]["in_use"]


@pytest.mark.parametrize("whose", [{}, {"user_id": "demo-id"}], ids=["project", "user"])
def test_it_counts_root_ephemeral_and_swap_and_bounds_a_create(cloud, whose):
    mixed = flavor(cloud, "mixed", disk=10, swap=1025, **{"OS-FLV-EXT-DATA:ephemeral": 3})
    set_limit(cloud, 44, **whose)
    cloud.member.create(flavorRef=mixed, max_count=5)
    first, _ = cloud.all_settled()
    with pytest.raises(Refused, match=r"for disk.*: 15 requested, and 30 of 44 .*HTTP 403"):
        cloud.member.create(flavorRef=mixed)
    with pytest.raises(Refused, match=r"quota_set\.disk.* at least the 30 in use"):
        set_limit(cloud, 29, **whose)
    cloud.member.remove(first.id)
    assert in_use(cloud) == 15


def test_a_resize_is_charged_its_growth_until_it_is_reverted(cloud):
    small, large = flavor(cloud, "small", disk=10), flavor(cloud, "large", disk=25)
    server_id = cloud.member.boot(flavorRef=small).id
    set_limit(cloud, 24)
    with pytest.raises(Refused, match="for disk: 15 requested, and 10 of 24"):
        cloud.member.act(server_id, "resize", {"flavorRef": large})
    set_limit(cloud, 25)
    for decision, left in (("revertResize", 10), ("confirmResize", 25)):
        moved(cloud, server_id, "resize", {"flavorRef": large})
        assert (in_use(cloud), cloud.violations()) == (25, [])
        moved(cloud, server_id, decision)
        assert in_use(cloud) == left


def test_a_default_binds_and_is_shown_only_on_request(make_cloud):
    cloud = make_cloud(hosts={"a": "8c/16G"}, quota={"disk": 1})
    paths = [quota_set(cloud) + end for end in ("", "/detail", "/defaults")] + [CLASS]

    def showing(**query):
        return ["disk" in cloud.admin.compute("GET", p, **query).popitem()[1] for p in paths]

    cloud.member.boot()
    with pytest.raises(Refused, match="Quota exceeded for disk"):
        cloud.member.create()
    changed = cloud.admin.compute("PUT", CLASS, {"quota_class_set": {"disk": 2}})
    assert (changed["quota_class_set"]["disk"], cloud.member.boot().status) == (2, "ACTIVE")
    assert (showing(), showing(disk=True)) == ([False] * 4, [True] * 4)
    assert set_limit(cloud, -1)["disk"] == -1
    assert showing() == [True, True, False, False]


def test_the_audit_finds_a_wrong_total_and_a_repair_mends_it(cloud):
    cloud.member.boot()
    of_disk = schema.quota_usage.c.resource == "disk"
    cloud.ledger.write(lambda tx: tx.update(schema.quota_usage, of_disk, amount=7))
    (found,) = cloud.violations()
    assert found["code"] == "quota-usage-wrong" and "7 GiB of disk" in found["message"]
    assert cloud.admin.compute("POST", "/hostler/repair")["clean"]
    assert in_use(cloud) == 1
