"""A cloud with one of everything, for the routes' paths to name."""

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from conductor.api.routes import NETWORK as NETWORK_API
from hostler.auth.passwords import hash_password
from hostler.ledger import claims, hosts, identity, images, plans, servers
from hostler.ledger.hosts import processes
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.guests import Power
from hostler.model.hosts import Role
from hostler.model.identity import Caller
from hostler.model.plans import Goal, Plan, PlanRequest, PlanState
from hostler.model.servers import Rescue, State
from tests.support import values
from tests.support.accounts import (
    V3,
    credential_path,
    grant_path,
    group_grant_path,
    new_credential,
    new_group,
    new_project,
)
from tests.support.api import ADMIN_PROJECT, FLAVOR, IMAGE, OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.compute.servers import moving

NETWORK = "22222222-2222-4222-8222-222222222222"
SETTINGS = {"network.lan": {"id": NETWORK}}
HOST, KEY, TAG, LATEST = "host-1", "colour", "blue", "2.96"


def furnish(api):
    """Gives the names that answers.txt uses."""
    names = {"host": HOST, "key": KEY, "tag": TAG, "network": "lan", "network_id": NETWORK}
    names |= {"class_name": "default", "domain_id": "default", "public_image": IMAGE.id}
    for part in (_accounts, _fleet, _servers, _moves, _plan, _lease, _flavor, _key_pair, _images):
        names |= part(api)
    names |= _networking(api)
    _tag_networking(api, names | {"network_id": names["own_network"]})
    return names


def _made(client, path, kind, **fields):
    reply = client.post(path, {kind: fields}, version=LATEST)
    assert reply.status < 300, reply
    return reply.json[kind]


def _accounts(api):
    role_id = _made(api.admin, f"{V3}/roles", "role", name="auditor")["id"]
    api.admin.put(grant_path(PROJECT, api.member.user_id, "auditor"), expect=204)
    with api.ledger.transaction() as tx:
        (member,) = identity.find_users(tx, id=api.member.user_id)
        identity.save_user(tx, replace(member, password_hash=hash_password("secret")))
    api.admin.put(f"{V3}/projects/{PROJECT}/tags/{TAG}", expect=201)
    projects = {"project_id": PROJECT, "other_project": OTHER_PROJECT}
    projects |= _user_group(api) | _credential(api)
    return {"role_id": role_id, "user_id": member.id, "token": api.member.token, **projects}


def _user_group(api):
    group_id = new_group(api, "staff", api.member)
    api.admin.put(group_grant_path(PROJECT, group_id, "auditor"), expect=204)
    return {"user_group_id": group_id}


def _credential(api):
    """And an access rule that no credential has any more."""
    rule = {"service": "compute", "method": "GET", "path": "/**"}
    gone = new_credential(api.member, access_rules=[rule])
    api.member.delete(credential_path(gone), expect=204)
    kept = new_credential(api.member)
    return {"credential_id": kept["id"], "rule_id": gone["access_rules"][0]["id"]}


def _fleet(api):
    with api.ledger.transaction() as tx:
        hosts.report(tx, {HOST: ("agent", values.inventory())})
        processes.beat(tx, Role.AGENT, ["agent"])
    full, empty = (_made(api.admin, "/os-aggregates", "aggregate", name=n)["id"] for n in "ab")
    api.admin.post(f"/os-aggregates/{full}/action", {"add_host": {"host": HOST}}, expect=200)
    (service,) = api.admin.get("/os-services?binary=nova-compute", version=LATEST).json["services"]
    (hypervisor,) = api.admin.get("/os-hypervisors", version=LATEST).json["hypervisors"]
    aggregates = {"aggregate_id": full, "empty_aggregate": empty}
    return {"service_id": service["id"], "hypervisor": hypervisor["id"], **aggregates}


def _servers(api):
    running = _server(api, State.ACTIVE, Power.RUNNING)
    group = _made(api.member, "/os-server-groups", "server_group", name="g", policy="affinity")
    grouped = _server(api, State.ACTIVE, Power.RUNNING).id
    api.member.put(f"/os-server-groups/{group['id']}/members/{grouped}", expect=204)
    return {
        "grouped_server": grouped,
        "server_id": running.id,
        "request_id": running.request_id,
        "stopped_server": _server(api, State.STOPPED, Power.OFF).id,
        "paused_server": _server(api, State.PAUSED, Power.PAUSED).id,
        "rescued_server": _server(api, State.RESCUED, Power.RUNNING).id,
        "saved_server": _server(api, State.SAVED, Power.SUSPENDED).id,
        "shelved_server": _server(api, State.SHELVED, Power.OFF).id,
        "offloaded_server": _server(api, State.SHELVED_OFFLOADED, None, host=None).id,
        "group_id": group["id"],
    }


def _server(api, state, power, host=HOST, nic=None):
    networks = [nic or {"uuid": NETWORK}]
    server_id = api.member.boot(networks=networks, metadata={KEY: "a"}, tags=[TAG])
    with api.ledger.transaction() as tx:
        server = servers.get_many(tx, [server_id])[server_id]
        claims.add(tx, [Claim(server_id, host, server.spec.flavor.amounts)] if host else [])
        built = replace(server, state=state, power=power, task=None, host=host, launched_at=tx.now)
        save_states(tx, [built])
        if state is State.RESCUED:
            servers.save_rebuilds(tx, [replace(built, rescue=Rescue(image=IMAGE, certain=True))])
    return built


def _moves(api):
    moving.add_hosts(api, "source", "destination")
    moving.add_hosts(api, "lost", forced_down=True)
    live = moving.moving(api, "source", "destination")
    return {
        "migrating_server": live.server_id,
        "migration_id": str(live.id),
        "resized_server": moving.resized(api, "source", "destination").server_id,
        "stranded_server": moving.running(api, "lost").id,
    }


def _plan(api):
    plan = Plan(
        id="33333333-3333-4333-8333-333333333333",
        request=PlanRequest(goal=Goal.PACK, budget=1),
        caller=Caller("admin", PROJECT, frozenset({"admin"}), "req-1"),
        state=PlanState.RUNNING,
        created_at=0,
        updated_at=0,
    )
    api.ledger.write(lambda tx: plans.add(tx, plan))
    return {"plan_id": plan.id}


def _lease(api):
    lease = _made(api.member, "/leases", "lease", name="a", image=IMAGE.id, flavor=FLAVOR.id)
    return {"lease_id": lease["id"]}


def _flavor(api):
    fields = {"name": "ours", "ram": 64, "vcpus": 1, "disk": 1, "os-flavor-access:is_public": False}
    flavor_id = _made(api.admin, "/flavors", "flavor", **fields)["id"]
    path = f"/flavors/{flavor_id}"
    api.admin.post(f"{path}/action", {"addTenantAccess": {"tenant": PROJECT}}, expect=200)
    api.admin.post(f"{path}/os-extra_specs", {"extra_specs": {KEY: "a"}}, expect=200)
    return {"flavor_id": flavor_id}


def _key_pair(api):
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    public_key = Ed25519PrivateKey.generate().public_key().public_bytes(*form).decode()
    _made(api.member, "/os-keypairs", "keypair", name="ours", public_key=public_key)
    return {"name": "ours", "public_key": public_key}


def _images(api):
    body = {
        "disk_format": "raw",
        "container_format": "bare",
        "tags": [TAG],
    }
    full, empty = (api.member.post("/image/v2/images", body, expect=201).json["id"] for _ in "ab")
    api.member.put(f"/image/v2/images/{full}/file", b"[]" * 512, expect=204)
    path = f"/image/v2/images/{full}/members"
    third = new_project(api, "third")
    api.member.post(path, {"member": third}, expect=200)
    api.member.put(f"/images/{full}/metadata/{KEY}", {"meta": {KEY: "red"}}, expect=200)
    with api.ledger.read() as db:
        file_id = images.get_many(db, [full])[full].data.file_id
    return {
        "image_id": full,
        "empty_image": empty,
        "file_id": file_id,
        "member_id": third,
        "no_member": ADMIN_PROJECT,
        "schema": "image",
    }


def _networking(api):
    def made(kind, plural=None, client=api.member, **fields):
        path = f"/{plural or kind.replace('_', '-') + 's'}"
        return client.network("POST", path, {kind: fields})[kind]["id"]

    names = {"own_network": made("network"), "empty_network": made("network")}
    policy = {
        "object_type": "network",
        "action": "access_as_shared",
        "target_tenant": ADMIN_PROJECT,
    }
    names["rbac_policy_id"] = made(
        "rbac_policy", "rbac-policies", object_id=names["empty_network"], **policy
    )
    on = {"network_id": names["own_network"]}
    names["subnetpool_id"] = made("subnetpool", prefixes=["10.64.0.0/16"])
    names["subnet_id"] = made("subnet", ip_version=4, cidr="10.0.0.0/24", **on)
    names["port_id"] = made("port", **on)
    names["server_port"] = made("port", fixed_ips=[{"ip_address": "10.0.0.77"}], **on)
    joined = _server(api, State.ACTIVE, Power.RUNNING, nic={"port": names["server_port"]})
    names["joined_server"] = joined.id
    names["empty_subnet"] = made("subnet", ip_version=4, cidr="10.0.1.0/24", **on)
    api.admin.network("GET", "/security-groups")  # a project's first list makes its default group
    group = names["security_group_id"] = made("security_group", name="web")
    names["security_group_rule_id"] = made(
        "security_group_rule", security_group_id=group, direction="ingress"
    )
    public = made("network", client=api.admin, name="public", **{"router:external": True})
    made("subnet", client=api.admin, network_id=public, ip_version=4, cidr="203.0.113.0/24")
    router = made("router", external_gateway_info={"network_id": public})
    names["routed_subnet"] = made("subnet", ip_version=4, cidr="10.0.2.0/24", **on)
    for subnet_id in names["subnet_id"], names["routed_subnet"]:
        interface = {"subnet_id": subnet_id}
        api.member.network("PUT", f"/routers/{router}/add_router_interface", interface)
    names |= {"external_network": public, "router_id": router, "empty_router": made("router")}
    names["floatingip_id"] = made("floatingip", floating_network_id=public)
    port = made("port", fixed_ips=[{"ip_address": "10.0.0.50"}], **on)
    names["routed_server"] = api.member.boot(networks=[{"port": port}])
    address = {"floating_ip_address": "203.0.113.50", "port_id": port, "project_id": PROJECT}
    made("floatingip", client=api.admin, floating_network_id=public, **address)
    return names


def _tag_networking(api, names):
    for route in NETWORK_API.routes:
        if route.method == "PUT" and route.path.endswith("{tag}"):
            api.member.put(NETWORK_API.prefix + route.path.format_map(names), expect=201)
