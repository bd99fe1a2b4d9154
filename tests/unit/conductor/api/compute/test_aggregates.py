import pytest

from conductor import aggregates as editing
from hostler.ledger import change_log, claims, hosts, servers
from hostler.model.aggregates import MOST_KEYS
from hostler.model.allocations import Amounts, Claim
from hostler.model.topology import Cell, CellFit, Fit, Pool
from tests.support import values

ZONE = "availability_zone"
HOST = values.inventory(vcpus=4, memory_mb=4096, disk_gb=10, cpu_allocation_ratio=4.0)


class Aggregates:
    """Hosts `a` and `b` with no zone, and `e`, which declares the zone east."""

    def __init__(self, api):
        self.api, self.admin = api, api.admin
        self.report(a=HOST, b=HOST, e=values.inventory(availability_zone="east"))

    def report(self, **inventories):
        reports = {name: ("agent", inventory) for name, inventory in inventories.items()}
        self.api.ledger.write(lambda tx: hosts.report(tx, reports))

    def aggregate(self, name, *members, **metadata):
        """Returns its path."""
        created = self.admin.post("/os-aggregates", {"aggregate": {"name": name}}, expect=200)
        path = f"/os-aggregates/{created.json['aggregate']['id']}"
        self.set(path, metadata)
        for host in members:
            self.add(path, host)
        return path

    def set(self, path, metadata, expect=200):
        body = {"set_metadata": {"metadata": metadata}}
        return self.admin.post(f"{path}/action", body, expect=expect)

    def add(self, path, host, expect=200):
        return self.admin.post(f"{path}/action", {"add_host": {"host": host}}, expect=expect)

    def remove(self, path, host, expect=200):
        return self.admin.post(f"{path}/action", {"remove_host": {"host": host}}, expect=expect)

    def update(self, path, expect=200, **fields):
        return self.admin.put(path, {"aggregate": fields}, expect=expect)

    def claim(self, host, *amounts, fit=None):
        server = values.server(host=host)
        with self.api.ledger.transaction() as tx:
            servers.add(tx, [server])
            claims.add(tx, [Claim(server.id, host, Amounts(*amounts), fit)])

    def host(self, name):
        with self.api.ledger.read() as db:
            return hosts.get_many(db, [name])[name]

    def everything(self):
        with self.api.ledger.read() as db:
            return self.admin.get("/os-aggregates").json, hosts.get_all(db), change_log.revision(db)


@pytest.fixture
def aggregates(api):
    return Aggregates(api)


def test_an_aggregates_life(any_api):
    aggregates, admin = Aggregates(any_api), any_api.admin
    created = admin.post("/os-aggregates", {"aggregate": {"name": "x", ZONE: "west"}}).json
    view = created["aggregate"]
    assert (view["name"], view[ZONE], view["updated_at"]) == ("x", "west", None)
    assert not {"uuid", "hosts", "metadata"} & view.keys()
    path = f"/os-aggregates/{view['id']}"
    assert admin.get(path).json["aggregate"] == view | {"hosts": [], "metadata": {ZONE: "west"}}
    assert "uuid" in admin.get(path, version="2.41").json["aggregate"]

    aggregates.add(path, "b")
    assert aggregates.add(path, "a").json["aggregate"]["hosts"] == ["a", "b"]
    aggregates.set(path, {"ssd": "true", "old": "1"})
    aggregates.set(path, {"old": None, "never": None})
    view = aggregates.update(path, name="y", availability_zone=None).json["aggregate"]
    assert (view["name"], view[ZONE], view["metadata"]) == ("y", None, {"ssd": "true"})
    assert view["updated_at"] and admin.get("/os-aggregates").json == {"aggregates": [view]}

    assert "not empty" in admin.delete(path, expect=400).message
    aggregates.remove(path, "a")
    aggregates.remove(path, "b")
    admin.delete(path, expect=200)
    assert aggregates.aggregate("y") != path
    admin.get(path, expect=404)
    admin.get(f"/os-aggregates/{2**40}", expect=404)


def test_what_is_missing_or_taken_is_refused(aggregates):
    path, other = aggregates.aggregate("x", "a"), aggregates.aggregate("X")
    aggregates.admin.post("/os-aggregates", {"aggregate": {"name": "x"}}, expect=409)
    aggregates.update(other, name="x", expect=409)
    aggregates.update(path, name="x")
    aggregates.update(path, expect=400)
    aggregates.add(path, "a", expect=409)
    aggregates.add(path, "nowhere", expect=404)
    aggregates.remove(path, "b", expect=404)
    aggregates.add("/os-aggregates/-1", "a", expect=404)
    aggregates.admin.get("/os-aggregates/x", expect=400)
    caching = aggregates.admin.post(f"{path}/images", {"cache": []}, version="2.81", expect=501)
    assert "caching images" in caching.message


def test_only_admins_touch_aggregates(aggregates):
    path, member = aggregates.aggregate("x"), aggregates.api.member
    member.post("/os-aggregates", {"aggregate": {"name": "y"}}, expect=403)
    for method in ("GET", "PUT", "DELETE"):
        member.request(method, path, expect=403)
    for action in ("add_host", "remove_host", "set_metadata"):
        member.post(f"{path}/action", {action: {}}, expect=403)


def test_hosts_carry_the_merged_metadata_and_schedulers_hear_of_it(aggregates):
    first = aggregates.aggregate("first", "a", "b", tier="gold, silver")
    aggregates.aggregate("second", "a", tier="bronze")
    assert aggregates.host("a").labels == {"tier": ("bronze", "gold", "silver")}
    *_, seen = aggregates.everything()
    aggregates.set(first, {"tier": None})
    assert (aggregates.host("a").labels, aggregates.host("b").labels) == ({"tier": ("bronze",)}, {})
    with aggregates.api.ledger.snapshot() as db:
        assert change_log.since(db, seen, change_log.revision(db)).hosts == ("a", "b")


def test_every_view_shows_the_zone_of_the_aggregate(aggregates):
    path = aggregates.aggregate("x", "a", "b", availability_zone="west")
    aggregates.report(a=values.inventory())
    get = aggregates.admin.get
    assert [each["zone"] for each in get("/os-services").json["services"]] == [
        "west",
        "west",
        "east",
    ]
    assert [each[ZONE] for each in get("/hostler/fleet").json["hosts"]] == ["west", "west", "east"]
    listed = get("/os-availability-zone").json["availabilityZoneInfo"]
    assert [each["zoneName"] for each in listed] == ["east", "west"]
    with aggregates.api.ledger.read() as db:
        assert hosts.existing_zones(db, ["nova", "west", "north"], "nova") == {"west"}
    aggregates.remove(path, "b")
    with aggregates.api.ledger.read() as db:
        assert hosts.existing_zones(db, ["nova", "east", "north"], "nova") == {"nova", "east"}
        assert hosts.in_zone(db, "nova", "nova") == {"b"}


def test_a_host_is_in_one_zone(aggregates):
    west = aggregates.aggregate("west", "a", availability_zone="west")
    north, plain = (
        aggregates.aggregate("north", availability_zone="north"),
        aggregates.aggregate("plain", "a"),
    )
    aggregates.aggregate("also west", "a", availability_zone="west")
    aggregates.aggregate("east", "e", availability_zone="east")
    before = aggregates.everything()
    assert "north and west" in aggregates.add(north, "a", expect=409).message
    assert "configuration names east" in aggregates.add(west, "e", expect=409).message
    aggregates.set(plain, {ZONE: "north"}, expect=409)
    aggregates.update(west, availability_zone="south", expect=409)
    assert aggregates.everything() == before


def test_no_edit_changes_the_zone_of_a_host_with_claims(any_api):
    aggregates = Aggregates(any_api)
    west, plain = (
        aggregates.aggregate("west", "a", availability_zone="west"),
        aggregates.aggregate("p", "b"),
    )
    aggregates.claim("a", 1000, 1, 1)
    aggregates.claim("b", 1000, 1, 1)
    before = aggregates.everything()
    assert "from zone west to nova" in aggregates.remove(west, "a", expect=409).message
    aggregates.add(west, "b", expect=409)
    aggregates.update(west, name="renamed", availability_zone="north", expect=400)
    aggregates.set(west, {ZONE: None, "ssd": "true"}, expect=400)
    aggregates.set(plain, {ZONE: "west"}, expect=400)
    assert aggregates.everything() == before

    aggregates.set(plain, {ZONE: "nova"})  # where it was already
    aggregates.aggregate("also west", "a", availability_zone="west")
    aggregates.remove(west, "a")
    assert aggregates.host("a").zone == "west"


def test_the_lowest_ratio_of_the_aggregates_replaces_the_hosts(aggregates):
    aggregates.aggregate("high", "a", cpu_allocation_ratio="16")
    assert aggregates.host("a").capacity.cpu_milli == 64_000
    low = aggregates.aggregate("low", "a", cpu_allocation_ratio=" 2.0")
    aggregates.report(a=values.inventory(vcpus=5))
    assert aggregates.host("a").capacity.cpu_milli == 10_000
    aggregates.remove(low, "a")
    assert aggregates.host("a").capacity.cpu_milli == 80_000


@pytest.mark.parametrize(
    ("key", "claimed", "numbers"),
    [
        ("cpu", (20_000, 1, 1), "20 vCPUs, and its capacity would fall from 32 to 16"),
        ("ram", (1, 20_480, 1), "20480 MiB of memory, and its capacity would fall from 32768 to"),
        ("disk", (1, 1, 51_200), "51200 MiB of disk, and its capacity would fall from 81920 to"),
    ],
)
def test_no_edit_takes_a_capacity_below_the_claims(aggregates, key, claimed, numbers):
    key = f"{key}_allocation_ratio"
    roomy, tight = (
        aggregates.aggregate("roomy", "a", **{key: "8"}),
        aggregates.aggregate("tight", **{key: "4"}),
    )
    aggregates.claim("a", *claimed)
    before = aggregates.everything()
    assert numbers in aggregates.set(roomy, {key: "4"}, expect=409).message
    aggregates.set(roomy, {key: None}, expect=409)
    aggregates.remove(roomy, "a", expect=409)
    aggregates.add(tight, "a", expect=409)
    assert aggregates.everything() == before
    aggregates.set(roomy, {key: "5"})


def test_nor_a_cells_capacity(aggregates):
    cells = tuple(Cell(n, ((2 * n,), (2 * n + 1,)), (Pool(4, 1024 * 256),)) for n in range(2))
    aggregates.report(a=values.inventory(4, 2048, cells=cells, cpu_shared_set=(0, 1, 2, 3)))
    path = aggregates.aggregate("x", "a", cpu_allocation_ratio="2", ram_allocation_ratio="2")
    for _ in range(2):
        aggregates.claim("a", 2000, 1024, 1, fit=Fit(cells=(CellFit(1, (0, 1), 1024),), page_kib=4))
    assert "4 vCPUs in cell 1" in aggregates.set(path, {"cpu_allocation_ratio": "1"}, 409).message
    assert "pages in cell 1" in aggregates.set(path, {"ram_allocation_ratio": "1"}, 409).message


def test_a_host_that_has_shrunk_below_its_claims_can_be_given_more(aggregates):
    aggregates.claim("a", 16_000, 1, 1)
    aggregates.report(a=values.inventory(vcpus=1))
    aggregates.aggregate("x", "a", cpu_allocation_ratio="2")
    assert aggregates.host("a").capacity.cpu_milli == 2000


def test_keys_that_placement_reads_take_only_what_it_can_read(aggregates):
    path = aggregates.aggregate("x", "a")
    refused = {
        "cpu_allocation_ratio": ["", "two", "1,5", "1.0,2.0", "0", "-1", "nan", "1e999", "1_0"],
        "ram_weight_multiplier": ["inf", "1,2", "1e13", "1\n"],
        "soft_anti_affinity_weight_multiplier": ["-1"],
        "max_instances_per_host": ["1.5", "-1", "1,2", "\u0663"],
        "max_io_ops_per_host": ["many", 4],
        "trait:CUSTOM_X": ["forbidden", "required,required", "Required"],
        "trait:custom_x": ["required"],
        "trait:": ["required"],
        "CPU_allocation_ratio": ["2"],
        "max_instances_per_host ": ["2"],
        ZONE: ["", "a:b", " a"],
    }
    for key, texts in refused.items():
        for text in texts:
            assert key in aggregates.set(path, {"fine": "1", key: text}, expect=400).message
    assert aggregates.host("a").labels == {}
    accepted = {
        "ram_weight_multiplier": "-1.5e2",
        "max_instances_per_host": "0",
        "trait:CUSTOM_X": "required",
        ZONE: "a,b",
    }
    aggregates.set(path, accepted)
    assert aggregates.host("a").labels == {key: (text,) for key, text in accepted.items()}


def test_limits(aggregates, monkeypatch):
    monkeypatch.setattr(editing, "MOST_AGGREGATES", 2)
    monkeypatch.setattr(editing, "MOST_PER_HOST", 1)
    full = aggregates.aggregate("full", "a", **{f"key{number}": "" for number in range(MOST_KEYS)})
    assert f"at most {MOST_KEYS} keys" in aggregates.set(full, {"more": ""}, expect=400).message
    aggregates.set(full, {"key0": None, "more": ""})
    second = aggregates.aggregate("second")
    assert "limit" in aggregates.add(second, "a", expect=409).message
    aggregates.admin.post("/os-aggregates", {"aggregate": {"name": "third"}}, expect=409)
    aggregates.admin.delete(second, expect=200)
    aggregates.aggregate("third")
