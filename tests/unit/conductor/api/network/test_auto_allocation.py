from tests.support.api import PROJECT
from tests.unit.conductor.api.network.addressing import (
    V2,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    post,
)
from tests.unit.conductor.api.network.routing import error, new_external, new_floating_ip

PATH = f"{V2}/auto-allocated-topology/{PROJECT}"


def add_default_pools(api):
    for prefix, length in ("10.64.0.0/16", 24), ("fd00::/48", 64):
        pool = {"prefixes": [prefix], "default_prefixlen": length, "shared": True}
        body_of(post(api.admin, "subnetpool", is_default=True, **pool))


def usage(api):
    quota = api.member.network("GET", f"/quotas/{PROJECT}/details")["quota"]
    return [quota[kind]["used"] for kind in ("network", "subnet", "router", "port")]


def test_it_is_made_once_leads_out_and_goes_once_it_is_unused(api):
    public = new_external(api, is_default=True)
    add_default_pools(api)
    api.reader.get(PATH, expect=403)
    network = body_of(api.member.get(PATH))
    assert body_of(api.reader.get(f"{V2}/auto-allocated-topology/None")) == network
    assert usage(api) == [1, 2, 1, 2]
    port = new_port(api.member, network)
    new_floating_ip(api.member, public, port_id=port["id"])
    assert error(api.member.delete(PATH)) == (409, "NetworkInUse")
    assert usage(api) == [1, 2, 1, 3]
    delete(api.member, "port", port)
    api.member.delete(PATH, expect=204)
    assert usage(api) == [0, 0, 0, 0]


def test_it_needs_the_clouds_defaults_and_is_made_whole_or_not_at_all(api):
    assert "no default external network" in api.member.get(PATH, expect=409).message
    new_external(api, is_default=True)
    assert "no default subnet pool" in api.member.get(f"{PATH}?fields=dry-run").message
    add_default_pools(api)
    assert body_of(api.member.get(f"{PATH}?fields=dry-run"))["id"] == "dry-run=pass"
    api.admin.put(f"{V2}/quotas/{PROJECT}", {"quota": {"subnet": 1}}, expect=200)
    assert error(api.member.get(PATH)) == (409, "OverQuota")
    assert (usage(api), ids(api.admin, "port")) == ([0, 0, 0, 0], [])


def test_a_default_pool_that_is_not_shared_is_not_the_projects_default(api):
    new_external(api, is_default=True)
    body_of(post(api.admin, "subnetpool", is_default=True, prefixes=["10.64.0.0/16"]))
    assert "no default subnet pool" in api.member.get(f"{PATH}?fields=dry-run", expect=409).message
    fields = {"network_id": new_network(api.member)["id"], "use_default_subnetpool": True}
    assert "no default subnet pool" in post(api.member, "subnet", ip_version=4, **fields).message


def test_a_server_that_asks_for_auto_gets_it_if_it_has_no_other_network(api):
    def networks_of(client, **fields):
        server_id = client.boot(**fields)
        return [
            p["network_id"] for p in client.network("GET", "/ports", device_id=server_id)["ports"]
        ]

    assert networks_of(api.member, networks="auto") == []
    new_external(api, is_default=True)
    add_default_pools(api)
    assert networks_of(api.member, networks=[]) == networks_of(api.member) == []
    (made,) = networks_of(api.member, networks="auto")
    assert (
        networks_of(api.member, networks="auto") == [made] == [body_of(api.member.get(PATH))["id"]]
    )
    own = new_network(api.stranger, "10.0.0.0/24")
    assert networks_of(api.stranger, networks="auto") == [own["id"]]
    assert ids(api.stranger, "router") == []
