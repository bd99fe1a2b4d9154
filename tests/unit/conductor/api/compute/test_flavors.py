import pytest

from conductor.flavors import MOST_SPECS
from tests.support.api import PROJECT

PRIVATE = {"os-flavor-access:is_public": "False"}
SPECS = "/flavors/1/os-extra_specs"


def body(name="new", **fields):
    return {"flavor": {"name": name, "id": name, "ram": 512, "vcpus": 1, "disk": 0} | fields}


def create(api, name="new", **fields):
    return api.admin.post("/flavors", body(name, **fields), expect=200).json["flavor"]


def listed(client, query=""):
    return [flavor["id"] for flavor in client.get(f"/flavors{query}", expect=200).json["flavors"]]


def access(api, action, flavor_id, project=PROJECT, **options):
    request = {f"{action}TenantAccess": {"tenant": project}}
    return api.admin.post(f"/flavors/{flavor_id}/action", request, **options)


def test_a_flavor_is_created_shown_and_deleted(any_api):
    made = create(any_api, id=7, ram="1024", swap=8, rxtx_factor="2.5")
    assert made == {
        "id": "7",
        "name": "new",
        "ram": 1024,
        "vcpus": 1,
        "disk": 0,
        "swap": 8,
        "rxtx_factor": 2.5,
        "OS-FLV-EXT-DATA:ephemeral": 0,
        "OS-FLV-DISABLED:disabled": False,
        "os-flavor-access:is_public": True,
        "links": [
            {"rel": "self", "href": "http://cloud.test/compute/v2.1/flavors/7"},
            {"rel": "bookmark", "href": "http://cloud.test/compute/flavors/7"},
        ],
    }
    assert any_api.reader.get("/flavors/7").json == {"flavor": made}
    assert made in any_api.reader.get("/flavors/detail").json["flavors"]
    any_api.member.delete("/flavors/7", expect=403)
    any_api.admin.delete("/flavors/7", expect=202)
    any_api.admin.get("/flavors/7", expect=404)
    any_api.admin.delete("/flavors/7", expect=404)


@pytest.mark.parametrize(
    ("version", "swap", "extra"),
    [
        ("2.54", "", set()),
        ("2.55", "", {"description"}),
        ("2.61", "", {"description", "extra_specs"}),
        ("2.75", 0, {"description", "extra_specs"}),
    ],
)
def test_fields_by_microversion(api, version, swap, extra):
    flavor = api.reader.get("/flavors/1", version=version).json["flavor"]
    assert (flavor["swap"], flavor.keys() & {"description", "extra_specs"}) == (swap, extra)


def test_a_description_can_be_changed_from_2_55(api):
    change = {"flavor": {"description": "roomy"}}
    api.admin.put("/flavors/1", change, version="2.54", expect=404)
    api.admin.put("/flavors/1", change, version="2.55", expect=200)
    assert api.member.get("/flavors", version="2.55").json["flavors"][0]["description"] == "roomy"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("ram", 0),
        ("ram", 2**31),
        ("vcpus", "one"),
        ("disk", -1),
        ("name", " padded"),
        ("id", ""),
        ("id", "a/b"),
        ("id", "trailing "),
        ("id", "detail"),
        ("rxtx_factor", "0"),
        ("rxtx_factor", -1),
        ("rxtx_factor", 10**400),
        ("rxtx_factor", -(10**400)),
        ("description", "before 2.55"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_field_is_named(api, field, value):
    request = {"flavor": body()["flavor"] | {field: value}}
    assert f"flavor.{field}" in api.admin.post("/flavors", request, expect=400).message
    assert listed(api.admin) == ["1"]


def test_names_and_ids_are_unique(api):
    assert "name" in api.admin.post("/flavors", body("small"), expect=409).message
    assert "ID" in api.admin.post("/flavors", body(id="1"), expect=409).message


def test_next_links_walk_a_sorted_and_filtered_list(api):
    for name, ram in {"a": 4096, "b": 2048, "c": 4096}.items():
        create(api, name, ram=ram)
    path, seen = "/flavors?minRam=2048&sort_key=memory_mb&sort_dir=desc&limit=2", []
    while path:
        page = api.member.get(path).json
        seen += [flavor["id"] for flavor in page["flavors"]]
        links = page.get("flavors_links")
        path = links and links[0]["href"].removeprefix("http://cloud.test")
    assert seen == ["c", "a", "b"]
    assert listed(api.member, "?minDisk=1") == ["1"]
    assert listed(api.member, "?sort_key=is_public&marker=b") == ["c"]


@pytest.mark.parametrize(
    "query", ["marker=none", "minRam=x", "sort_key=colour", "sort_dir=up", "is_public=maybe"]
)
def test_a_bad_parameter_is_named(api, query):
    assert query.split("=")[0] in api.member.get(f"/flavors?{query}", expect=400).message


def test_a_private_flavor_is_hidden_until_it_is_granted(api):
    create(api, "secret", **PRIVATE)
    assert listed(api.admin) == listed(api.member, "?is_public=None") == ["1"]
    assert listed(api.admin, "?is_public=None") == ["1", "secret"]
    assert listed(api.admin, "?is_public=f") == ["secret"]
    assert listed(api.member, "?is_public=f") == []
    for path in ("/flavors/secret", "/flavors/secret/os-extra_specs"):
        api.member.get(path, expect=404)
    api.member.get("/flavors?marker=secret", expect=400)

    granted = {"flavor_access": [{"flavor_id": "secret", "tenant_id": PROJECT}]}
    assert access(api, "add", "secret").json == granted
    assert api.admin.get("/flavors/secret/os-flavor-access").json == granted
    assert (listed(api.member), listed(api.stranger)) == (["1", "secret"], ["1"])
    api.member.get("/flavors/secret", expect=200)

    assert access(api, "remove", "secret").json == {"flavor_access": []}
    assert listed(api.member) == ["1"]


def test_access_refusals(api):
    create(api, "secret", **PRIVATE)
    access(api, "remove", "secret", expect=404)
    access(api, "add", "secret", "no-such-project", expect=400)
    access(api, "add", "secret", expect=200)
    access(api, "add", "secret", expect=409)
    access(api, "add", "1", version="2.7", expect=409)
    api.admin.get("/flavors/1/os-flavor-access", expect=404)
    api.member.post("/flavors/1/action", {"addTenantAccess": {"tenant": PROJECT}}, expect=403)


def test_extra_specs_are_merged_changed_and_removed(api):
    api.admin.post(SPECS, {"extra_specs": {"hw:numa_nodes": 1}}, expect=200)
    more = {"extra_specs": {"foo:bar": "baz", "plain": ""}}
    assert api.admin.post(SPECS, more, version="2.86").json == more
    assert api.reader.get(f"{SPECS}/hw:numa_nodes").json == {"hw:numa_nodes": "1"}
    assert api.admin.put(f"{SPECS}/plain", {"plain": "x"}).json == {"plain": "x"}
    api.admin.delete(f"{SPECS}/foo:bar", expect=200)
    assert api.reader.get(SPECS).json == {"extra_specs": {"hw:numa_nodes": "1", "plain": "x"}}
    api.admin.delete(f"{SPECS}/foo:bar", expect=404)
    api.reader.get(f"{SPECS}/foo:bar", expect=404)
    api.member.post(SPECS, more, expect=403)


@pytest.mark.parametrize("change", [{}, {"other": "1"}, {"key": "1", "other": "1"}])
def test_an_update_names_only_the_key_in_its_path(api, change):
    api.admin.put(f"{SPECS}/key", change, expect=400)


@pytest.mark.parametrize(
    "bad", [{"a/b": "1"}, {"": "1"}, {"key": "x" * 256}, {"key": 10**300}, {"key": None}]
)
def test_one_bad_spec_stores_none(api, bad):
    api.admin.post(SPECS, {"extra_specs": {"good": "1"} | bad}, expect=400)
    assert api.admin.get(SPECS).json == {"extra_specs": {}}


@pytest.mark.parametrize(
    ("key", "value", "status"),
    [
        ("trait:CUSTOM_X", "required", 200),
        ("trait:CUSTOM_X", "preferred", 400),
        ("trait:lower", "required", 400),
        ("resources:VCPU", "2", 200),
        ("resources:VCPU", "two", 400),
        ("hw:mem_page_size", "2M", 400),
        ("hw:cpu_polcy", "dedicated", 400),
        ("hw:numa_cpus.1", "0-3,^1", 200),
        ("hw:cpu_realtime", "yes", 200),
        ("capabilities:colour", "red", 400),
        ("aggregate_instance_extra_specs:ssd", ">= many", 400),
        ("unscoped", ">= many", 200),
        ("billing:tier", "gold", 200),
        ("trait1:CUSTOM_X", "required", 200),
        ("trait1:CUSTOM_X", "preferred", 400),
        ("group_policy", "none", 200),
        ("group_policy", "spread", 400),
    ],
)
def test_values_are_checked_from_2_86(api, key, value, status):
    api.admin.put(f"{SPECS}/{key}", {key: value}, version="2.86", expect=status)
    api.admin.put(f"{SPECS}/{key}", {key: value}, version="2.85", expect=200)


def test_specs_cannot_pile_up_past_the_limit(api):
    api.admin.post(SPECS, {"extra_specs": {str(n): "" for n in range(MOST_SPECS)}}, expect=200)
    assert str(MOST_SPECS) in api.admin.put(f"{SPECS}/more", {"more": ""}, expect=400).message
