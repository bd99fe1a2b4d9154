import io
import json
import os
from contextlib import closing

import pytest
from msgspec.structs import replace
from pycdlib import PyCdlib

from compute_agent.servers import config_drive
from hostler.model.guest_specs import ConfigDrive, Nic
from hostler.runtime import green
from tests.unit.compute_agent.node import SPEC


def read(path, names="rr_path"):
    files = {}
    with closing(PyCdlib()) as iso:
        iso.open(str(path))
        assert iso.pvd.volume_identifier.strip() == b"config-2"
        for name in next(iso.walk(**{names: "/openstack/latest"}))[2]:
            iso.get_file_from_iso_fp(data := io.BytesIO(), **{names: f"/openstack/latest/{name}"})
            files[name] = json.loads(data.getvalue()) if "json" in name else data.getvalue()
    return files


@pytest.mark.parametrize("names", ["rr_path", "joliet_path"])
def test_a_users_text_and_bytes_arrive_unchanged(tmp_path, names):
    text, data = '<a> "b"\n../é', bytes(range(256))
    seed = ConfigDrive(
        hostname="web", public_keys={"k": "ssh-x y"}, user_data=data, metadata={text: text}
    )
    config_drive.write(tmp_path / "drive", "id", replace(SPEC, name=text, seed=seed))
    files = read(tmp_path / "drive", names)
    wanted = {"uuid": "id", "name": text, "hostname": "web", "meta": {text: text}}
    assert files["meta_data.json"].items() >= (wanted | {"public_keys": {"k": "ssh-x y"}}).items()
    assert files["user_data"] == data


def test_each_nic_has_its_addresses_or_asks_by_dhcp(tmp_path):
    addresses, dns = ("192.0.2.5/25", "2001:db8::5/64"), ("192.0.2.2",)
    static = Nic(network_id="a", mac="fa:1", addresses=addresses, gateways=("fe80::1",), dns=dns)
    nics = (static, Nic(network_id="b", mac="fa:2"))
    config_drive.write(tmp_path / "drive", "id", replace(SPEC, nics=nics))
    files = read(tmp_path / "drive")
    assert "user_data" not in files
    data = files["network_data.json"]
    macs = {link["id"]: link["ethernet_mac_address"] for link in data["links"]}
    assert [
        (macs[n["link"]], n["type"], n.get("ip_address"), n.get("netmask"))
        for n in data["networks"]
    ] == [
        ("fa:1", "ipv4", "192.0.2.5", "255.255.255.128"),
        ("fa:1", "ipv6", "2001:db8::5", "ffff:ffff:ffff:ffff::"),
        ("fa:2", "ipv4_dhcp", None, None),
    ]
    default = {"network": "::", "netmask": "::", "gateway": "fe80::1"}
    assert [network.get("routes") for network in data["networks"]] == [[], [default], None]
    assert data["services"] == [{"type": "dns", "address": "192.0.2.2"}]


def test_a_failed_write_leaves_the_old_drive_alone(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space")

    config_drive.write(tmp_path / "drive", "old", SPEC)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        config_drive.write(tmp_path / "drive", "new", SPEC)
    (path,) = tmp_path.iterdir()
    assert read(path)["meta_data.json"]["uuid"] == "old"


def test_the_wait_for_the_disk_holds_up_no_other_thread(tmp_path, monkeypatch):
    set_aside = []
    monkeypatch.setattr(
        green, "_run_in_native_thread", lambda call, *args: set_aside.append(call) or call(*args)
    )
    config_drive.write(tmp_path / "drive", "id", SPEC)
    assert set_aside == [os.fsync, os.replace, os.fsync]


def test_ipv6_without_a_gateway_takes_its_route_from_router_adverts(tmp_path):
    def kinds(*nics):
        config_drive.write(tmp_path / "drive", "id", replace(SPEC, nics=nics))
        networks = read(tmp_path / "drive")["network_data.json"]["networks"]
        return [(network["type"], network.get("ip_address")) for network in networks]

    unrouted = Nic(network_id="a", mac="fa:1", addresses=("2001:db8::5/64",))
    # cloud-init turns adverts off for a link that has a network of the type ipv6.
    assert kinds(unrouted) == [("static", "2001:db8::5"), ("ipv6_slaac", None)]
    routed = replace(unrouted, mac="fa:2", gateways=("2001:db8::1",))
    assert kinds(routed, unrouted) == [("ipv6", "2001:db8::5")] * 2


def test_each_key_of_a_teams_pair_has_an_entry(tmp_path):
    seed = ConfigDrive(hostname="web", public_keys={"team": "# ours\nssh-x a\n\nssh-x b ann\n"})
    config_drive.write(tmp_path / "drive", "id", replace(SPEC, seed=seed))
    data = read(tmp_path / "drive")["meta_data.json"]
    assert data["public_keys"] == {"team": "ssh-x a", "team-2": "ssh-x b ann"}
    assert [key["data"] for key in data["keys"]] == ["ssh-x a", "ssh-x b ann"]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("ssh-x a\rssh-x b\r", 2),
        ("-----BEGIN CERTIFICATE----- \nAAAA\n-----END CERTIFICATE-----\n", 1),
        ("-----BEGIN X509 CERTIFICATE-----\nAAAA\n-----END X509 CERTIFICATE-----\n", 1),
    ],
)
def test_a_pair_has_as_many_entries_as_keys_however_it_was_saved(tmp_path, text, count):
    seed = ConfigDrive(hostname="web", public_keys={"ours": text})
    config_drive.write(tmp_path / "drive", "id", replace(SPEC, seed=seed))
    assert len(read(tmp_path / "drive")["meta_data.json"]["public_keys"]) == count


V4, V6, OTHER_V4, OTHER_V6 = "10.0.0.5/24", "2001:db8::5/64", "10.0.1.5/24", "2001:db8:1::5/64"
ROUTES = (("10.9.0.0/16", "10.0.0.2"), ("2001:db8:9::/48", "2001:db8::2"))
ROUTE_V4, ROUTE_V6 = "10.9.0.0/255.255.0.0 10.0.0.2", "2001:db8:9::/ffff:ffff:ffff:: 2001:db8::2"
DEFAULT_V4, DEFAULT_V6 = "0.0.0.0/0.0.0.0 10.0.0.1", "::/:: 2001:db8::1"


@pytest.mark.parametrize(
    ("addresses", "methods", "expected"),
    [
        ((), {}, []),
        ((V4, V6), {}, [("ipv4", ROUTE_V4, DEFAULT_V4), ("ipv6", ROUTE_V6, DEFAULT_V6)]),
        ((OTHER_V4, V4), {}, [("ipv4",), ("ipv4", ROUTE_V4, DEFAULT_V4)]),
        ((V4, OTHER_V4), {V4: "dhcp"}, [("ipv4",), ("ipv4_dhcp",)]),
        *(
            (
                (V4, V6),
                {V4: "dhcp", V6: mode},
                [("static", ROUTE_V6), ("ipv4_dhcp",), (f"ipv6_{mode}",)],
            )
            for mode in ("slaac", "dhcpv6-stateless", "dhcpv6-stateful")
        ),
        ((OTHER_V6,), {OTHER_V6: "slaac"}, [("ipv6_slaac",)]),
    ],
)
def test_a_nic_on_ovn_is_told_how_to_get_each_address_and_route(
    tmp_path, addresses, methods, expected
):
    nic = Nic(network_id="a", mac="fa:1", on_ovn=True, addresses=addresses, methods=methods)
    nic = replace(nic, gateways=("10.0.0.1", "2001:db8::1"), routes=ROUTES)
    config_drive.write(tmp_path / "drive", "id", replace(SPEC, nics=(nic,)))
    networks = read(tmp_path / "drive")["network_data.json"]["networks"]
    spell = "{network}/{netmask} {gateway}".format_map
    assert [(n["type"], *map(spell, n.get("routes", ()))) for n in networks] == expected
    assert len({network["id"] for network in networks}) == len(networks)
