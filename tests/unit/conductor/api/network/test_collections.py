"""What every resource of the Networking API shares, tried on networks."""

from urllib.parse import urlencode

import pytest

from conductor.api.network.collection import MOST_IN_BULK
from conductor.networking import listing
from tests.support.api import OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.network.addressing import (
    V2,
    body_of,
    delete,
    new_network,
    post,
    put,
    refusal,
    show,
)

NETWORKS = f"{V2}/networks"


def names(client, query=""):
    return "".join(
        n["name"] for n in client.get(f"{NETWORKS}?{query}", expect=200).json["networks"]
    )


def make(client, *networks):
    return client.network("POST", "/networks", {"networks": networks})["networks"]


def pages(client, query, rel="next"):
    """The names on each page, as the links lead."""
    url, found = f"{NETWORKS}?{query}", []
    while url:
        body = client.get(url, expect=200).json
        found.append("".join(each["name"] for each in body["networks"]))
        links = {link["rel"]: link["href"] for link in body.get("networks_links", ())}
        url = links.get(rel, "").removeprefix("http://cloud.test")
    return found


def test_clients_find_the_api_and_its_errors_have_neutrons_shape(api):
    catalog = api.member.identity("GET", "/auth/catalog")["catalog"]
    (url,) = {e["url"] for each in catalog if each["type"] == "network" for e in each["endpoints"]}
    (version,) = api.nobody.get("/network/", expect=200).json["versions"]
    assert (url, version["links"][0]["href"]) == ("http://cloud.test/network", f"{url}/v2.0/")
    assert api.member.get(f"{NETWORKS}/web", expect=404).json["NeutronError"] == {
        "type": "NetworkNotFound",
        "message": "Network web could not be found.",
        "detail": "",
    }
    assert post(api.member, "network", mtu="x").json["NeutronError"]["type"] == "HTTPBadRequest"


def test_what_is_not_served_is_a_404_that_names_it(api):
    assert refusal(api.member.get(f"{V2}/trunks")) == "404 Hostler does not support trunks."
    assert "port forwarding" in api.member.get(f"{V2}/floatingips/a/port_forwardings").message
    assert "extension qos" in api.member.get(f"{V2}/extensions/qos", expect=404).message
    assert "QoS" in post(api.member, "network", qos_policy_id="a").message
    assert "setting this attribute" in post(api.member, "network", status="DOWN").message


def test_a_bulk_create_keeps_its_order_and_is_all_or_nothing(any_api):
    admin, flat = any_api.admin, {"provider:network_type": "flat", "provider:physical_network": "a"}
    admin.post(NETWORKS, {"networks": [{"name": "x"}, flat, flat]}, expect=409)
    for body in {}, {"networks": []}, {"networks": [{}] * (MOST_IN_BULK + 1)}:
        admin.post(NETWORKS, body, expect=400)
    admin.post(NETWORKS, {"network": {}, "networks": [{}]}, expect=400)
    assert admin.get(NETWORKS).json == {"networks": []}
    made = make(admin, *({"name": name} for name in "qwertyuiop"))
    assert "".join(each["name"] for each in made) == names(admin) == "qwertyuiop"


def test_only_admins_create_for_another_project(api):
    for key in "project_id", "tenant_id":
        assert post(api.member, "network", **{key: OTHER_PROJECT}).status == 403
        made = new_network(api.admin, **{key: OTHER_PROJECT})
        assert show(api.stranger, "network", made)["tenant_id"] == OTHER_PROJECT
    assert "no project" in post(api.admin, "network", project_id="nobody").message
    assert "same" in post(api.admin, "network", project_id=PROJECT, tenant_id="b").message


def test_booleans_and_numbers_may_be_text(api):
    made = new_network(api.member, admin_state_up="False", mtu="1300", shared="false")
    assert (made["admin_state_up"], made["mtu"], made["shared"]) == (False, 1300, False)


def test_a_change_is_dated_and_may_depend_on_the_revision(api):
    made = new_network(api.member)
    path, rename = f"{NETWORKS}/{made['id']}", {"network": {"name": "b"}}
    api.cloud.now += 5
    changed = body_of(api.member.put(path, rename, headers={"If-Match": "revision_number=1"}))
    assert changed["revision_number"] == 2
    assert changed["created_at"] == made["created_at"] < changed["updated_at"]
    for method, below, body in ("PUT", "", rename), ("PUT", "/tags/a", None), ("DELETE", "", None):
        for header, status in ("revision_number=1", 412), ("1", 400):
            headers = {"If-Match": header}
            api.member.request(method, path + below, body, headers=headers, expect=status)
    assert show(api.member, "network", made) == changed


def test_filters_are_joined_by_and_and_their_values_by_or(any_api):
    member = any_api.member
    a, _, _ = make(
        member,
        {"name": "a", "mtu": 1300},
        {"name": "b", "admin_state_up": False, "description": "B"},
        {"name": "c"},
    )
    subnet = {"network_id": a["id"], "ip_version": 4, "cidr": "10.0.0.0/24"}
    any_api.cloud.now += 5
    changed = body_of(put(member, "network", a, name="a"))
    expected = {
        "name=a&name=c": "ac",
        "name=a&name=c&mtu=1442": "c",
        "name=A": "",
        "id=a": "",
        "admin_state_up=False": "b",
        "description=": "ac",
        "router:external=false&shared=False&status=ACTIVE": "abc",
        "status=DOWN": "",
        f"subnets={body_of(post(member, 'subnet', **subnet))['id']}": "a",
        f"project_id={PROJECT}&tenant_id={OTHER_PROJECT}": "",
        f"changed_since={changed['updated_at']}": "a",
        f"updated_at={changed['updated_at']}": "a",
    }
    assert {query: names(member, query) for query in expected} == expected
    for bad in "colour=red", "mtu=x", "shared=maybe", "sort_key=subnets", "changed_since=x":
        assert bad.partition("=")[0] in member.get(f"{NETWORKS}?{bad}", expect=400).message


def test_a_hidden_attribute_is_not_given_away_by_a_filter_or_an_order(api):
    assert "provider:network_type" not in new_network(api.member)
    for query in "provider:network_type=geneve", "sort_key=provider:segmentation_id":
        api.member.get(f"{NETWORKS}?{query}", expect=403)
        assert len(api.admin.get(f"{NETWORKS}?{query}").json["networks"]) == 1


def test_fields_narrow_a_view(api):
    made, query = new_network(api.member, name="a"), "?fields=name&fields=mtu&fields=dns_domain"
    wanted = {"name": "a", "mtu": 1442}
    assert api.member.get(NETWORKS + query).json == {"networks": [wanted]}
    assert api.member.get(f"{NETWORKS}/{made['id']}{query}").json == {"network": wanted}


@pytest.mark.parametrize("at_once", [2, 200])
def test_pages_lead_both_ways_through_own_and_shared_rows(any_api, monkeypatch, at_once):
    monkeypatch.setattr(listing, "_MOST_AT_ONCE", at_once)
    member, admin = any_api.member, any_api.admin
    new_network(member, name="c", mtu=1300)
    new_network(admin, name="é", shared=True, **{"router:external": True})
    new_network(any_api.stranger, name="hidden")
    new_network(member, name="B", admin_state_up=False)
    new_network(admin, name="d", mtu=1300, shared=True)
    new_network(member, name="a")
    assert pages(member, "limit=2") == ["cé", "Bd", "a"]
    assert pages(member, "limit=2&status=ACTIVE&sort_key=name") == ["Ba", "cd", "é"]
    order = "sort_key=mtu&sort_dir=desc&sort_key=name&sort_dir=asc"
    assert pages(member, f"limit=3&{order}") == ["Baé", "cd"]
    assert pages(member, f"limit=2&{order}&page_reverse=True", "previous") == ["cd", "aé", "B"]
    assert pages(member, "limit=4&sort_key=admin_state_up&sort_dir=asc") == ["Bcéd", "a"]
    assert pages(member, "limit=5") == ["céBda"]


def test_a_marker_may_have_been_deleted_and_tells_nothing_of_others(api):
    a, _ = make(api.member, {"name": "a"}, {"name": "b"})
    delete(api.member, "network", a)
    assert names(api.member, f"marker={a['id']}") == "b"
    for marker in a["id"], new_network(api.stranger)["id"]:
        api.member.get(f"{NETWORKS}?sort_key=name&marker={marker}", expect=400)


def test_tags_are_set_one_by_one_or_together(api):
    tags = f"{NETWORKS}/{new_network(api.member, tags=['b', 'a', 'b'])['id']}/tags"
    api.member.put(f"{tags}/c", "{}", expect=201)
    api.member.delete(f"{tags}/a", expect=204)
    assert api.member.post(tags, {"tags": ["d"]}).json == {"tags": ["b", "c", "d"]}
    assert [api.member.get(f"{tags}/{tag}").status for tag in "ab"] == [404, 204]
    api.member.delete(f"{tags}/a", expect=404)
    api.member.delete(f"{tags}/", expect=404)
    api.member.put(f"{tags}/a,b", expect=400)
    assert len(api.member.put(tags, {"tags": [str(n) for n in range(50)]}).json["tags"]) == 50
    assert "at most 50" in api.member.put(f"{tags}/more", expect=400).message
    api.member.delete(tags, expect=204)
    assert api.member.get(tags).json == {"tags": []}


def test_tag_filters_match_whole_tags(any_api):
    tags = {"a": ["red"], "b": ["red", "é%"], "c": ['x"red', "RED", "reddish"], "d": []}
    make(any_api.member, *({"name": name, "tags": tags[name]} for name in tags))
    expected = {"tags": "b", "tags-any": "ab", "not-tags": "acd", "not-tags-any": "cd"}
    assert {k: names(any_api.member, urlencode({k: "red,é%"})) for k in expected} == expected
