"""Deleting a project that has used the Networking API."""

from hostler.ledger.networking import ports, resources
from tests.support.api import PROJECT
from tests.unit.conductor.api.network.addressing import new_network

PATH = f"/identity/v3/projects/{PROJECT}"


def create(client, kind, **fields):
    path = "/" + kind.replace("_", "-").replace("policy", "policie") + "s"
    return client.network("POST", path, {kind: fields})[kind]["id"]


def test_it_is_refused_until_only_the_default_group_is_left(make_api, any_ledger):
    api = make_api(any_ledger)
    network = create(api.member, "network")
    port = create(api.member, "port", network_id=network)
    group = create(api.member, "security_group", name="web")
    theirs = create(api.stranger, "network")
    sharing = {"object_type": "network", "object_id": theirs, "action": "access_as_shared"}
    create(api.stranger, "rbac_policy", **sharing, target_tenant=PROJECT)
    refusal = api.admin.delete(PATH, expect=409).message
    assert "still has 1 network and 1 port and 1 security group." in refusal

    for path in f"/ports/{port}", f"/networks/{network}", f"/security-groups/{group}":
        api.member.network("DELETE", path)
    api.admin.delete(PATH, expect=204)
    with api.ledger.read() as db:
        left = [each for rows in resources.ALL for each in rows.records.page(db)]
    assert [
        each.id for each in left if each.project_id == PROJECT or each.kind == "rbac_policy"
    ] == []
    assert api.admin.get("/hostler/audit").json["violations"] == []


def test_a_default_group_that_another_projects_port_is_in_keeps_its_project(api):
    (group,) = api.member.network("GET", "/security-groups")["security_groups"]
    port = create(api.admin, "port", network_id=create(api.admin, "network"))
    with api.ledger.transaction() as tx:
        stored = resources.ports.get(tx, port)
        joined = stored.revised(tx.now, security_group_ids=(group["id"],))
        ports.save(tx, stored, joined, resources.networks.get(tx, stored.network_id))
    assert "still has 1 security group." in api.admin.delete(PATH, expect=409).message


def test_the_ports_of_a_guest_left_on_a_dead_host_outlast_their_project(make_cloud):
    cloud = make_cloud(hosts={"a": "8c/16G"})
    provider = {"provider:network_type": "flat", "provider:physical_network": "wan"}
    api, shared = cloud.api, new_network(cloud.api.admin, "10.0.0.0/24", shared=True, **provider)
    given = create(api.member, "port", network_id=shared["id"])
    server_id = api.member.boot(networks=[{"uuid": shared["id"]}, {"port": given}])
    cloud.settle()
    (service,) = api.admin.compute("GET", "/os-services", binary="nova-compute")["services"]
    cloud.plane.halt("compute-agent-1")
    api.admin.compute("PUT", f"/os-services/{service['id']}", {"forced_down": True})
    api.member.compute("DELETE", f"/servers/{server_id}")
    cloud.settle()

    api.admin.delete(PATH, expect=204)
    left = api.admin.network("GET", "/ports")["ports"]
    assert [(port["project_id"], port["security_groups"]) for port in left] == [("", [])] * 2
    assert api.admin.get("/hostler/audit").json["violations"] == []

    cloud.plane.revive()
    api.admin.compute("PUT", f"/os-services/{service['id']}", {"forced_down": False})
    cloud.until(lambda: not api.admin.network("GET", "/ports")["ports"], "the ports to go")
    assert api.admin.get("/hostler/audit").json["violations"] == []
