"""Networks."""

import pytest

from tests.unit.conductor.api.network.addressing import (
    V2,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    post,
    put,
    show,
)

EXTERNAL = {"router:external": True}


def provider(kind, physical=None, tag=None):
    names = ("provider:network_type", "provider:physical_network", "provider:segmentation_id")
    return dict(zip(names, (kind, physical, tag), strict=True))


def error_type(reply):
    return reply.json["NeutronError"]["type"]


def test_a_network_is_geneve_with_the_mtu_of_the_option(make_api):
    api = make_api(networking={"geneve_mtu": 8942})
    network = show(api.admin, "network", new_network(api.member))
    assert (network["provider:network_type"], network["mtu"]) == ("geneve", 8942)
    assert new_network(api.admin, **provider("flat", "a"))["mtu"] == 1500
    for mtu in 67, 8943:
        assert "geneve_mtu" in put(api.member, "network", network, mtu=mtu).message


def test_an_ipv6_subnet_keeps_the_mtu_up(api):
    network = new_network(api.member, "fd00::/64")
    assert error_type(put(api.member, "network", network, mtu=1279)) == "NetworkMTUSubnetConflict"
    assert body_of(put(api.member, "network", network, mtu=1280))["mtu"] == 1280


@pytest.mark.parametrize(
    "fields",
    [{"shared": True}, EXTERNAL, provider("flat", "a"), {"segments": [provider("flat", "a")]}],
)
def test_some_attributes_are_for_admins(api, fields):
    assert post(api.member, "network", **fields).status == 403
    assert put(api.member, "network", new_network(api.member), **fields).status in (400, 403)
    assert post(api.admin, "network", **fields).status == 201


def test_to_repeat_what_an_attribute_is_needs_no_right(api):
    usual = {"shared": False, "router:external": False, "is_default": False}
    assert put(api.member, "network", new_network(api.member, **usual), **usual).status == 200


def test_no_segment_is_given_twice(any_api):
    admin = any_api.admin
    for segment in (
        ("flat", "a"),
        ("flat", "b"),
        ("vlan", "a", 7),
        ("vlan", "a", 8),
        ("vlan", "b", 7),
    ):
        last = new_network(admin, **provider(*segment))
    assert error_type(post(admin, "network", **provider("flat", "a"))) == "FlatNetworkInUse"
    again = {"segments": [provider("vlan", "b", "7")]}
    assert error_type(post(admin, "network", **again)) == "VlanIdInUse"
    delete(admin, "network", last)
    assert new_network(admin, **again)["provider:segmentation_id"] == 7


@pytest.mark.parametrize(
    ("segment", "blamed"),
    [
        (("flat",), "physical_network"),
        (("geneve", "a"), "physical_network"),
        (("vlan", "a"), "segmentation_id"),
        (("flat", "a", 7), "segmentation_id"),
        (("vlan", "a", 4095), "segmentation_id"),
        (("bridge",), "network_type"),
    ],
)
def test_a_segment_must_be_whole(api, segment, blamed):
    reply = post(api.admin, "network", **provider(*segment))
    assert (reply.status, blamed in reply.message) == (400, True)


def test_one_external_network_at_most_is_the_default(api):
    assert post(api.admin, "network", is_default=True).status == 400
    first = new_network(api.admin, is_default=True, **EXTERNAL)
    assert post(api.admin, "network", is_default=True, **EXTERNAL).status == 409
    assert not body_of(put(api.admin, "network", first, **{"router:external": False}))["is_default"]


def test_others_see_a_shared_or_external_network_and_cannot_change_it(api):
    opened = [new_network(api.admin, **fields) for fields in ({"shared": True}, EXTERNAL)]
    new_network(api.admin)
    assert ids(api.member, "network") == [each["id"] for each in opened]
    assert ids(api.member, "network", **EXTERNAL) == [opened[1]["id"]]
    for network in opened:
        assert put(api.member, "network", network, name="a").status == 403
        assert delete(api.member, "network", network).status == 403
        api.member.put(f"{V2}/networks/{network['id']}/tags/a", expect=403)


def test_a_delete_waits_for_the_ports_and_takes_the_rest_along(any_api):
    admin = any_api.admin
    network = new_network(admin, "10.0.0.0/24", shared=True, **EXTERNAL)
    port = new_port(any_api.member, network)
    body_of(post(any_api.member, "floatingip", floating_network_id=network["id"]))
    assert error_type(delete(admin, "network", network)) == "NetworkInUse"
    assert len(ids(admin, "floatingip")) == 1
    delete(any_api.member, "port", port)
    assert delete(admin, "network", network).status == 204
    assert [ids(admin, kind) for kind in ("subnet", "port", "floatingip")] == [[], [], []]
    assert admin.network("GET", "/rbac-policies") == {"rbac_policies": []}


def test_only_its_section_changes_a_declared_network(make_api):
    api = make_api(**{"network.lan": {}})
    (network,) = api.admin.network("GET", "/networks")["networks"]
    assert (network["provider:network_type"], network["port_security_enabled"]) == ("bridge", False)
    policy = {"object_type": "network", "action": "access_as_external", "target_tenant": "a"}
    for reply in (
        put(api.admin, "network", network, name="a"),
        delete(api.admin, "network", network),
        api.admin.post(
            f"{V2}/rbac-policies", {"rbac_policy": policy | {"object_id": network["id"]}}
        ),
    ):
        assert (reply.status, "[network.lan]" in reply.message) == (409, True)
