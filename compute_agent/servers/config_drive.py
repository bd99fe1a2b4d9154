"""A guest's config drive: an ISO image in OpenStack's layout, which cloud-init reads."""

import io
import json
from collections.abc import Iterator
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any

from pycdlib.pycdlib import PyCdlib

from hostler.model.guest_specs import ConfigDrive, GuestSpec, Nic
from hostler.model.keypairs import keys_in
from hostler.model.networking.subnets import Ipv6Mode
from hostler.runtime.files import write_private

_LABEL = "config-2"
# cloud-init falls back to "latest"; other readers know only that, or only the first version.
_VERSIONS = ("2012-08-10", "2018-08-27", "latest")
_ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
_TYPES = {"dhcp": "ipv4_dhcp"} | {mode.value: f"ipv6_{mode}" for mode in Ipv6Mode}  # by method

_Json = dict[str, Any]
_Interface = IPv4Interface | IPv6Interface


def write(path: Path, server_id: str, spec: GuestSpec) -> None:
    """Replaces `path` whole, or not at all. User data may hold secrets, so its mode is 0600."""
    seed = spec.seed or ConfigDrive(hostname=server_id)
    files = {
        "meta_data.json": json.dumps(_meta_data(server_id, spec, seed)).encode(),
        "network_data.json": json.dumps(_network_data(spec.nics)).encode(),
    }
    if seed.user_data is not None:
        files["user_data"] = seed.user_data
    write_private(path, _iso(files))


def _meta_data(server_id: str, spec: GuestSpec, seed: ConfigDrive) -> _Json:
    public_keys = dict(_each_key(seed.public_keys))
    return {
        "uuid": server_id,
        "name": spec.name,
        "hostname": seed.hostname,
        "project_id": spec.project_id,
        "launch_index": seed.launch_index,
        "meta": seed.metadata,
        "public_keys": public_keys,
        "keys": [
            {"name": name, "type": "x509" if key.startswith("-----") else "ssh", "data": key}
            for name, key in public_keys.items()
        ],
        "devices": [],
        **({"admin_pass": seed.admin_pass} if seed.admin_pass else {}),
    }


def _each_key(pairs: dict[str, str]) -> Iterator[tuple[str, str]]:
    """cloud-init reads an entry as one key, and would take a second for the first's comment."""
    for name, text in pairs.items():
        keys = keys_in(text) if len(text.strip().splitlines()) > 1 else [text]
        yield from ((f"{name}-{at + 1}" if at else name, key) for at, key in enumerate(keys))


def _network_data(nics: tuple[Nic, ...]) -> _Json:
    links, networks = [], []
    routed_v6 = any(ip_address(gateway).version == 6 for nic in nics for gateway in nic.gateways)
    for index, nic in enumerate(nics):
        link, mtu = f"nic{index}", {"mtu": nic.mtu} if nic.mtu else {}
        links.append({"id": link, "type": "phy", "ethernet_mac_address": nic.mac, **mtu})
        for number, settings in enumerate(_settings(nic, routed_v6)):
            names = {"id": f"{link}-{number}", "link": link, "network_id": nic.network_id}
            networks.append(names | settings)
    dns = dict.fromkeys(server for nic in nics for server in nic.dns)
    return {"links": links, "networks": networks, "services": _dns_services(tuple(dns))}


def _settings(nic: Nic, routed_v6: bool) -> Iterator[_Json]:
    # A NIC on OVN has every address that it may use, so with none there is nothing to ask for.
    methods = list(nic.methods.values()) if nic.addresses or nic.on_ovn else ["dhcp"]
    automatic = [_TYPES[method] for method in dict.fromkeys(methods)]
    if not (routed_v6 or nic.on_ovn or automatic) and any(":" in each for each in nic.addresses):
        automatic = ["ipv6_slaac"]  # for the route that its network's own router advertises
    takes_adverts = any(kind.startswith("ipv6") for kind in automatic)

    fixed = [ip_interface(each) for each in nic.addresses if _is_set_by_hand(nic, each)]
    for interface, routes in _with_routes(nic, fixed).items():
        # cloud-init refuses router adverts on a link with an "ipv6", even beside "ipv6_slaac".
        is_plain = interface.version == 6 and takes_adverts
        yield {
            "type": "static" if is_plain else f"ipv{interface.version}",
            "ip_address": str(interface.ip),
            "netmask": str(interface.netmask),
            "routes": routes,
            "services": _dns_services(nic.dns),
        }
    yield from ({"type": kind} for kind in automatic)


def _is_set_by_hand(nic: Nic, address: str) -> bool:
    """Only DHCP for IPv4 brings routes, and cloud-init may pass over those of a dynamic network."""
    interface = ip_interface(address)
    has_routes = any(_beside([interface], hop) for _, hop in nic.routes)
    return address not in nic.methods or (interface.version == 6 and has_routes)


def _with_routes(nic: Nic, fixed: list[_Interface]) -> dict[_Interface, list[_Json]]:
    """Each route goes once, with an address from which its next hop is reached."""
    found: dict[_Interface, list[_Json]] = {interface: [] for interface in fixed}
    for destination, hop in nic.routes:
        if interface := _beside(fixed, hop):
            found[interface].append(_route(destination, hop))
    automatic = [ip_interface(each) for each in nic.methods]
    for gateway in nic.gateways:
        version = ip_address(gateway).version
        if _beside(automatic, gateway):  # it comes with the lease or the advert
            continue
        of_family = (interface for interface in fixed if interface.version == version)
        if interface := _beside(fixed, gateway) or next(of_family, None):
            found[interface].append(_route(_ANYWHERE[version], gateway))
    return found


def _beside(interfaces: list[_Interface], hop: str) -> _Interface | None:
    return next((each for each in interfaces if ip_address(hop) in each.network), None)


def _route(destination: str, hop: str) -> _Json:
    network = ip_network(destination)
    return {"network": str(network[0]), "netmask": str(network.netmask), "gateway": hop}


def _dns_services(servers: tuple[str, ...]) -> list[_Json]:
    return [{"type": "dns", "address": server} for server in servers]


def _iso(files: dict[str, bytes]) -> bytes:
    # Readers go by the Rock Ridge or Joliet names, so the plain ISO names are mere numbers.
    iso = PyCdlib()
    iso.new(vol_ident=_LABEL, joliet=3, rock_ridge="1.09")
    iso.add_directory("/0", rr_name="openstack", joliet_path="/openstack")
    for folder_number, version in enumerate(_VERSIONS):
        folder, joliet_folder = f"/0/{folder_number}", f"/openstack/{version}"
        iso.add_directory(folder, rr_name=version, joliet_path=joliet_folder)
        for number, (name, data) in enumerate(files.items()):
            iso.add_fp(
                io.BytesIO(data),
                len(data),
                f"{folder}/{number}.;1",
                rr_name=name,
                joliet_path=f"{joliet_folder}/{name}",
            )
    image = io.BytesIO()
    iso.write_fp(image)
    iso.close()
    return image.getvalue()
