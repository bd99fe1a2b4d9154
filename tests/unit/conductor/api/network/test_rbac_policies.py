"""Sharing a network with chosen projects."""

import pytest

from tests.support.accounts import new_project, new_user
from tests.support.api import OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.network.addressing import (
    V2,
    add_port,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    post,
    put,
    refusal,
    show,
)

POLICIES, SHARED, EXTERNAL = f"{V2}/rbac-policies", "access_as_shared", "access_as_external"


def grant(client, network, target, action=SHARED):
    policy = {"object_type": "network", "object_id": network["id"], "action": action}
    return client.post(POLICIES, {"rbac_policy": policy | {"target_tenant": target}})


def retarget(client, policy, target):
    return client.put(f"{POLICIES}/{policy['id']}", {"rbac_policy": {"target_tenant": target}})


def revoke(client, policy):
    return client.delete(f"{POLICIES}/{policy['id']}")


def policies(client):
    return client.get(POLICIES).json["rbac_policies"]


def test_only_the_target_sees_and_joins_the_network(any_api):
    api, network = any_api, new_network(any_api.member, "10.0.0.0/24")
    third = new_user(api, "ann", new_project(api, "third"))
    policy = body_of(grant(api.member, network, OTHER_PROJECT))
    assert [show(each, "network", network)["shared"] for each in (api.member, api.stranger)] == [
        False,
        True,
    ]
    assert ids(api.stranger, "network", shared=True) == [network["id"]]
    assert ids(api.stranger, "network", shared=False) == ids(third, "network") == []
    assert [add_port(each, network).status for each in (api.stranger, third)] == [201, 404]
    assert (policies(api.member), policies(api.stranger)) == ([policy], [])
    assert grant(api.stranger, network, third.project_id).status == 403
    assert grant(api.member, network, OTHER_PROJECT).status == 409


def test_only_admins_open_a_network_to_all_or_make_it_external(api):
    network = new_network(api.member)
    assert grant(api.member, network, "*").status == 403
    assert grant(api.member, network, OTHER_PROJECT, EXTERNAL).status == 403
    assert retarget(api.member, body_of(grant(api.member, network, PROJECT)), "*").status == 403


@pytest.mark.parametrize(("action", "flag"), [(SHARED, "shared"), (EXTERNAL, "router:external")])
def test_the_policy_for_all_and_the_networks_flag_go_together(api, action, flag):
    admin, network = api.admin, new_network(api.admin, **{flag: True})
    (policy,) = policies(admin)
    assert (policy["action"], policy["target_tenant"]) == (action, "*")
    retarget(admin, policy, PROJECT)
    assert (show(api.member, "network", network)[flag], ids(api.stranger, "network")) == (True, [])
    retarget(admin, policy, "*")
    assert show(api.stranger, "network", network)[flag]
    assert not body_of(put(admin, "network", network, **{flag: False}))[flag]
    assert policies(admin) == []
    put(admin, "network", network, **{flag: True})
    revoke(admin, *policies(admin))
    assert not show(admin, "network", network)[flag]


def test_a_project_with_ports_keeps_its_access(any_api):
    api, network = any_api, new_network(any_api.admin, shared=True)
    (for_all,) = policies(api.admin)
    port = new_port(api.member, network)
    new_port(api.admin, network)
    assert put(api.admin, "network", network, shared=False).status == 409
    assert revoke(api.admin, for_all).status == 409
    assert revoke(api.admin, body_of(grant(api.admin, network, PROJECT))).status == 204
    assert retarget(api.admin, for_all, PROJECT).status == 200
    assert retarget(api.admin, for_all, OTHER_PROJECT).status == 409
    assert PROJECT in revoke(api.admin, for_all).message
    delete(api.member, "port", port)
    assert revoke(api.admin, for_all).status == 204


@pytest.mark.parametrize("kind", ["router", "floatingip"])
def test_a_project_with_a_gateway_or_a_floating_ip_keeps_its_access(any_api, kind):
    api, network = any_api, new_network(any_api.admin, "10.0.0.0/24")
    policy = body_of(grant(api.admin, network, PROJECT, EXTERNAL))
    assert ids(api.admin, "network", **{"router:external": True}) == [network["id"]]
    fields = {
        "router": {"external_gateway_info": {"network_id": network["id"]}},
        "floatingip": {"floating_network_id": network["id"]},
    }[kind]
    assert post(api.stranger, kind, **fields).status == 404
    made = body_of(post(api.member, kind, **fields))
    assert revoke(api.admin, policy).status == 409
    delete(api.member, kind, made)
    assert revoke(api.admin, policy).status == 204


def test_a_network_that_a_stranger_shares_is_never_the_default(api):
    new_network(api.admin, "10.0.0.0/24", name="offered", shared=True)
    body_of(grant(api.stranger, new_network(api.stranger, "10.1.0.0/24"), PROJECT))
    server_id = api.member.boot(networks="auto")
    (port,) = api.member.network("GET", "/ports", device_id=server_id)["ports"]
    assert show(api.member, "network", {"id": port["network_id"]})["name"] == "offered"


def test_a_target_that_is_no_projects_id_is_refused(api):
    network = new_network(api.member)
    assert refusal(grant(api.member, network, "other")) == (
        "400 There is no project with the ID other."
    )
    policy = body_of(grant(api.member, network, OTHER_PROJECT))
    assert retarget(api.member, policy, "other").status == 400
