import pytest

from hostler.ledger import hosts, server_groups
from tests.support import values
from tests.support.api import FLAVOR, IMAGE, PROJECT

SERVER = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}
ROOT_DISK = {
    "uuid": IMAGE.id,
    "boot_index": 0,
    "source_type": "image",
    "destination_type": "local",
    "delete_on_termination": True,
}
UNKNOWN = "99999999-9999-4999-8999-999999999999"


def show(client, server_id):
    return client.get(f"/servers/{server_id}", version="2.96", expect=200).json["server"]


@pytest.mark.parametrize("key", ["os:scheduler_hints", "OS-SCH-HNT:scheduler_hints"])
def test_the_stock_clients_multi_create(api, key):
    group = values.group("affinity", project_id=PROJECT)
    api.ledger.write(lambda tx: server_groups.add(tx, group))
    extra = {"min_count": 2, "max_count": "2", "block_device_mapping_v2": [ROOT_DISK]}
    body = {"server": SERVER | extra | {"networks": "none"}, key: {"group": group.id}}
    response = api.member.post("/servers", body, version="2.96", expect=202)
    first = show(api.member, response.json["server"]["id"])
    assert response.headers["location"] == first["links"][0]["href"]
    assert (first["name"], first["status"], first["server_groups"]) == ("vm-1", "BUILD", [group.id])
    assert [server.name for server in api.cloud.driven] == ["vm-1", "vm-2"]


def test_a_reservation_id_finds_its_servers(api):
    api.member.boot("unrelated")
    body = {"server": SERVER | {"max_count": 2, "return_reservation_id": "True"}}
    (reservation,) = api.member.post("/servers", body, expect=202).json.values()
    found = api.member.get(f"/servers?reservation_id={reservation}").json["servers"]
    assert [server["name"] for server in found] == ["vm-2", "vm-1"]


def test_every_field_is_kept(any_api):
    any_api.ledger.write(lambda tx: hosts.report(tx, {"a": ("agent", values.inventory())}))
    kept = {
        "name": "<a> 'b' \"c\" ../é 🐴",
        "description": "two\nlines",
        "metadata": {"a b": ""},
        "tags": ["A", "a"],
        "accessIPv4": "192.0.2.1",
        "accessIPv6": "2001:db8::1",
        "OS-DCF:diskConfig": "AUTO",
    }
    server_id = any_api.member.boot(**kept, hostname="a.example", availability_zone="nova")
    kept |= {"OS-EXT-SRV-ATTR:hostname": "a.example", "pinned_availability_zone": "nova"}
    assert show(any_api.member, server_id).items() >= kept.items()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        *(({"name": name}, "server.name") for name in ("", " a", "a\nb", "a" * 256, 1, None)),
        *(({"max_count": n}, "server.max_count") for n in (0, "0", 1001, "1001", 2**70, 1.5, True)),
        ({"min_count": 3, "max_count": 2}, "server.min_count"),
        ({"hostname": "a", "max_count": 2}, "server.hostname"),
        ({"hostname": "a\n"}, "server.hostname"),
        ({"flavorRef": "missing"}, "flavorRef"),
        ({"imageRef": UNKNOWN}, "imageRef"),
        ({"imageRef": ""}, "volumes"),
        ({"accessIPv4": "1.2.3"}, "server.accessIPv4"),
        ({"accessIPv6": "fe80::1%eth0"}, "server.accessIPv6"),
        ({"metadata": {"": "x"}}, "server.metadata"),
        ({"metadata": {"k": 1}}, "server.metadata.k"),
        ({"tags": ["a,b"]}, "server.tags[0]"),
        ({"tags": ["a"] * 51}, "server.tags"),
        ({"availability_zone": "nova:a:b:c"}, "server.availability_zone"),
        ({"networks": "some"}, "server.networks"),
        ({"networks": [{"uuid": UNKNOWN}]}, f"networks: network {UNKNOWN} could not"),
        ({"networks": [{"port": UNKNOWN}]}, f"networks: port {UNKNOWN} could not"),
        ({"block_device_mapping_v2": [ROOT_DISK | {"destination_type": "volume"}]}, "volumes"),
        ({"block_device_mapping_v2": [ROOT_DISK | {"uuid": UNKNOWN}]}, "same as imageRef"),
        ({"key_name": "mine"}, "key_name provided: you have no key pair named mine"),
        *(({"user_data": data}, "server.user_data") for data in ("é", "#!sh", "YQ", "A" * 65536)),
        ({"config_drive": "maybe"}, "server.config_drive"),
        ({"personality": []}, "server.personality: Hostler does not support file injection"),
        ({"colour": "red"}, "server.colour"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_made(api, change, named):
    response = api.member.post("/servers", {"server": SERVER | change}, version="2.96", expect=400)
    assert named in response.json["badRequest"]["message"]
    assert api.member.get("/servers").json == {"servers": []}


@pytest.mark.parametrize(
    ("since", "field"),
    [
        (19, {"description": "x"}),
        (37, {"networks": "none"}),
        (52, {"tags": []}),
        (90, {"hostname": "a"}),
        (94, {"hostname": "a.b"}),
    ],
)
def test_a_field_begins_at_its_microversion(api, since, field):
    api.member.post("/servers", {"server": SERVER | field}, version=f"2.{since - 1}", expect=400)
    api.member.post("/servers", {"server": SERVER | field}, version=f"2.{since}", expect=202)


def test_a_lone_network_is_joined_unless_declined(make_api):
    member = make_api(**{"network.lan": {}}).member
    assert show(member, member.boot(networks="auto"))["addresses"] == {"lan": []}
    assert show(member, member.boot(networks="none"))["addresses"] == {}


def test_one_of_several_networks_must_be_named(make_api):
    member = make_api(**{"network.lan": {}, "network.wan": {"id": UNKNOWN}}).member
    member.post("/servers", {"server": SERVER}, expect=409)
    path = f"/servers/{member.boot(networks=[{'uuid': UNKNOWN}])}/ips"
    assert member.get(path).json == {"addresses": {"wan": []}}
    assert member.get(f"{path}/wan").json == {"wan": []}
    member.get(f"{path}/lan", expect=404)
