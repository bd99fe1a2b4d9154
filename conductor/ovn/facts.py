"""Reading what the mapping needs from the ledger."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from conductor.ovn.mapping.ports import is_of_router, is_reservation
from conductor.ovn.mapping.values import ADDRESS_PAIRS, Facts
from conductor.ovn.northbound import Northbound
from conductor.ovn.rows import GATEWAY_CHASSIS, Key, Row
from hostler.ledger.networking import bindings, ovn, resources
from hostler.ledger.records import grouped
from hostler.ledger.session import Reader
from hostler.runtime import timeslice

TABLES: dict[str, resources.Resources[Any]] = {
    each.kind: each
    for each in (
        resources.networks,
        resources.subnets,
        resources.security_groups,
        resources.security_group_rules,
        resources.routers,
        resources.ports,
        resources.floating_ips,
    )
} | {ADDRESS_PAIRS: resources.security_groups}


def all_keys(db: Reader) -> Iterator[Key]:
    for kind, table in TABLES.items():
        yield from ((kind, id_) for id_ in timeslice.paced(ovn.all_ids(db, table), 1000))


def owners(db: Reader, keys: Iterable[Key]) -> dict[Key, str]:
    """The project of each that exists."""
    return {
        (kind, id_): project_id
        for kind, ids in grouped(keys).items()
        for id_, project_id in ovn.owners(db, TABLES[kind], ids).items()
    }


def read(
    db: Reader, keys: Collection[Key], northbound: Northbound, dns_servers: Sequence[str]
) -> Facts:
    """Enough to render these, and all that they need. `db` is a snapshot."""
    asked = grouped(keys, TABLES)
    facts = Facts(dns_servers=dns_servers)
    facts.ports = resources.ports.get_many(db, asked[resources.ports.kind])
    _add_virtual_ips(db, facts)
    facts.rules = resources.security_group_rules.get_many(
        db, asked[resources.security_group_rules.kind]
    )
    facts.floating_ips = resources.floating_ips.get_many(db, asked[resources.floating_ips.kind])
    ports, rules = facts.ports.values(), facts.rules.values()

    facts.bindings = bindings.of(db, ports)
    hosts = {host for b in facts.bindings.values() for host in (b.host, b.migrating_to) if host}
    facts.chassis = ovn.chassis_of(db, hosts)

    paired = {*asked[ADDRESS_PAIRS], *(r.remote_group_id for r in rules if r.remote_group_id)}
    paired.update(id_ for p in ports if p.allowed_address_pairs for id_ in p.security_group_ids)
    facts.address_pairs = ovn.address_pairs(db, paired)
    group_ids = paired.union(
        asked[resources.security_groups.kind],
        (rule.security_group_id for rule in rules),
        (id_ for port in ports for id_ in port.security_group_ids),
    )
    facts.groups = resources.security_groups.get_many(db, group_ids)

    router_ids = {*asked[resources.routers.kind], *(p.device_id for p in ports if is_of_router(p))}
    router_ids.update(each.router_id for each in facts.floating_ips.values() if each.router_id)
    facts.routers = resources.routers.get_many(db, router_ids)
    of_routers = list(filter(is_of_router, resources.ports.having(db, "device_id", router_ids)))
    facts.router_ports = grouped(((port.device_id, port) for port in of_routers), router_ids)
    facts.scheduled = {
        id_: _scheduled_chassis(northbound.rows((resources.routers.kind, id_)))
        for id_ in router_ids
    }

    all_ports = [*ports, *of_routers]
    subnet_ids = {fixed.subnet_id for port in all_ports for fixed in port.fixed_ips}
    facts.subnets = resources.subnets.get_many(db, subnet_ids.union(asked[resources.subnets.kind]))
    network_ids = {port.network_id for port in all_ports}.union(
        asked[resources.networks.kind], (subnet.network_id for subnet in facts.subnets.values())
    )
    networks = resources.networks.get_many(db, network_ids)
    facts.networks = {id_: each for id_, each in networks.items() if not each.is_declared}
    return facts


def _add_virtual_ips(db: Reader, facts: Facts) -> None:
    pairs = [
        (p.network_id, a.ip_address) for p in facts.ports.values() for a in p.allowed_address_pairs
    ]
    holders = resources.ports.get_many(db, ovn.holders(db, pairs))
    facts.ports |= {id_: port for id_, port in holders.items() if is_reservation(port)}
    facts.reservations = {
        (port.network_id, fixed.ip_address): port.id
        for port in filter(is_reservation, facts.ports.values())
        for fixed in port.fixed_ips
    }
    facts.users = ovn.ports_with_pairs(db, {address for _, address in facts.reservations})


def _scheduled_chassis(rows: Iterable[Row]) -> list[str]:
    """Of a router's rows, the best first."""
    found = [row.columns for row in rows if row.table == GATEWAY_CHASSIS]
    found.sort(key=lambda columns: -columns.get("priority", 0))
    return [columns.get("chassis_name", "") for columns in found]
