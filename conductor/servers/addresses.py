"""The addresses and security groups that are shown of servers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hostler.ledger.networking import resources
from hostler.ledger.records import grouped
from hostler.ledger.servers import addresses
from hostler.ledger.session import Reader
from hostler.model.guest_specs import Nic
from hostler.model.networking.addresses import bare
from hostler.model.networking.routers import FloatingIp
from hostler.model.servers import Server


class ShownAddress(NamedTuple):
    address: str
    kind: str  # fixed or floating
    mac: str


class Networking(NamedTuple):
    addresses: Mapping[str, Sequence[ShownAddress]]  # by their network's name
    security_groups: Sequence[str]  # names


NO_NETWORKING = Networking({}, ())


def shown_of(db: Reader, some: Iterable[Server]) -> dict[str, Networking]:
    """By id, for those that have NICs. It takes at most five statements."""
    if not (joined := [server for server in some if server.nics and server.holds_quota]):
        return {}
    nics = [nic for server in joined for nic in server.nics]
    networks = resources.networks.get_many(db, {nic.network_id for nic in nics})
    names = {id_: network.name for id_, network in networks.items()}
    ports = resources.ports.get_many(db, [nic.port_id for nic in nics])
    groups = resources.security_groups.get_many(
        db, {id_ for port in ports.values() for id_ in port.security_group_ids}
    )
    floating = grouped((f.port_id, f) for f in resources.floating_ips.having(db, "port_id", ports))
    seen, found = addresses.seen(db, joined), {}
    for server in joined:
        by_network: dict[str, list[ShownAddress]] = {}
        group_ids: list[str] = []
        for nic in server.nics:
            own = _addresses(nic, seen[server.id], floating.get(nic.port_id, ()))
            by_network.setdefault(names.get(nic.network_id) or nic.network_id, []).extend(own)
            if port := ports.get(nic.port_id):
                group_ids += port.security_group_ids
        group_names = [groups[id_].name for id_ in dict.fromkeys(group_ids) if id_ in groups]
        found[server.id] = Networking(by_network, group_names)
    return found


def _addresses(
    nic: Nic, seen: Iterable[tuple[str, str]], floating: Iterable[FloatingIp]
) -> list[ShownAddress]:
    """A NIC has those that it was given, or else those that its host has seen."""
    fixed = [bare(address) for address in nic.addresses] or sorted(
        (address for mac, address in seen if mac == nic.mac), key=lambda a: (":" in a, a)
    )
    return [
        *(ShownAddress(address, "fixed", nic.mac) for address in fixed),
        *(ShownAddress(each.floating_ip_address, "floating", nic.mac) for each in floating),
    ]
