from tests.support.api import PROJECT
from tests.unit.conductor.api.network.addressing import V2, body_of, delete, ids, new_port, post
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
