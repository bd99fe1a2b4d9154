import base64

import pytest

from conductor.servers.commands import ConfigDrives, ports_of
from hostler.ledger import schema, servers
from hostler.ledger.servers import config_drives
from hostler.model.errors import Invalid
from hostler.model.guests import Power, PowerReport
from tests.support.api import FLAVOR, IMAGE
from tests.support.samples.keys import PUBLIC_KEY

LAN, NAT = (f"{n * 8}-9999-4999-8999-999999999999" for n in "12")
NETWORKS = {
    "network.lan": {"id": LAN, "cidr": "10.0.0.0/24", "cidr_v6": "fd00::/64"},
    "network.nat": {"id": NAT},
}
DATA = bytes(range(256))
USER_DATA = "OS-EXT-SRV-ATTR:user_data"


def boot_with_config_drive(api, **fields):
    api.member.post("/os-keypairs", {"keypair": {"name": "k", "public_key": PUBLIC_KEY}})
    api.member.boot(key_name="k", user_data=base64.encodebytes(DATA).decode(), **fields)
    return api.cloud.driven[:]


def seed_of(api, server):
    with api.ledger.read() as db:
        found = ConfigDrives(api.conf).of(db, [server], ports_of(db, [server]))
    return (found[server.id][0].public_keys, found[server.id][0].user_data) if found else None


def stored(api):
    with api.ledger.read() as db:
        return len(db.execute(schema.config_drives.select()).all())


def found(api, query):
    return [each["name"] for each in api.member.get(f"/servers?{query}").json["servers"]]


def test_one_copy_serves_a_whole_create_and_goes_with_its_last_server(any_api):
    first, second = boot_with_config_drive(any_api, max_count=2)
    any_api.member.delete("/os-keypairs/k", expect=202)
    any_api.member.delete(f"/servers/{first.id}", expect=204)
    assert (stored(any_api), seed_of(any_api, second)) == (1, ({"k": PUBLIC_KEY}, DATA))
    any_api.member.delete(f"/servers/{second.id}", expect=204)
    assert (stored(any_api), seed_of(any_api, second)) == (0, None)


def test_reseeding_one_server_leaves_its_fellows_alone(any_api):
    first, second = boot_with_config_drive(any_api, max_count=2)

    def reseed(server, user_id="member-id", **changes):
        with any_api.ledger.transaction() as tx:
            changed = config_drives.change(tx, server, user_id, **changes)
            assert servers.get_many(tx, [server.id])[server.id] == changed
        return changed

    first = reseed(first, user_data=b"new")
    assert seed_of(any_api, first) == ({"k": PUBLIC_KEY}, b"new")
    with pytest.raises(Invalid, match="no key pair named k"):
        reseed(second, "stranger-id", key_name="k")
    assert seed_of(any_api, reseed(second, key_name=None)) == ({}, DATA)
    assert stored(any_api) == 2


def test_the_key_is_shown_to_all_and_user_data_to_an_admin_who_asks_for_one_server(api):
    (server,) = boot_with_config_drive(api)
    api.member.boot("plain", config_drive=False)
    path = f"/servers/{server.id}"
    own = api.member.get(path, version="2.3").json["server"]
    assert (own["key_name"], own["config_drive"], USER_DATA in own) == ("k", "True", False)
    assert base64.b64decode(api.admin.get(path, version="2.3").json["server"][USER_DATA]) == DATA
    listed = api.admin.get("/servers/detail?all_tenants", version="2.3").json["servers"]
    assert [each[USER_DATA] for each in listed] == [None, None]
    assert found(api, "key_name=k") == ["vm"]
    assert found(api, "sort_key=key_name&sort_dir=desc&config_drive=1") == ["vm", "plain"]
    assert found(api, "config_drive=0") == []


def test_addresses_are_shown_and_searched(make_api, any_ledger, land):
    api = make_api(any_ledger, **NETWORKS)
    server_id = land(api, api.member.boot("a", networks=[{"uuid": LAN}, {"uuid": NAT}]))
    api.member.boot("b", networks=[{"uuid": LAN, "fixed_ip": "10.0.0.11"}])
    mac = api.cloud.driven[0].nics[1].mac
    api.endpoint.report_power(
        "host-1", PowerReport(server_id, Power.RUNNING, 0, ((mac, "192.0.2.7"),))
    )

    assert api.member.get(f"/servers/{server_id}/ips").json["addresses"] == {
        "lan": [{"version": 4, "addr": "10.0.0.1"}, {"version": 6, "addr": "fd00::1"}],
        "nat": [{"version": 4, "addr": "192.0.2.7"}],
    }
    (nat,) = api.member.get("/servers/detail").json["servers"][1]["addresses"]["nat"]
    assert (nat["OS-EXT-IPS-MAC:mac_addr"], nat["OS-EXT-IPS:type"]) == (mac, "fixed")
    for query, names in {
        "ip=10.0.0.1": ["a"],
        "ip=^10.0.": ["b", "a"],
        "ip=192.0.2.7": ["a"],
        "ip=fd00": [],
        "ip6=FD00:0::2": ["b"],
        "ip6=10": [],
    }.items():
        assert found(api, query) == names, query


@pytest.mark.parametrize(("address", "count"), [("10.0.0", 1), ("", 1), ("10.0.0.5", 2)])
def test_a_bad_fixed_ip_is_named(make_api, address, count):
    server = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id, "max_count": count}
    body = {"server": server | {"networks": [{"uuid": LAN, "fixed_ip": address}]}}
    refusal = make_api(**NETWORKS).member.post("/servers", body, expect=400)
    assert "server.networks[0].fixed_ip" in refusal.message
