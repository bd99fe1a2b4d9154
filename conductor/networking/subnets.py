"""Subnets."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Any

from conductor.context import Context
from conductor.networking import common, subnet_checks, subnet_pools
from conductor.networking.common import Fields, Kind
from conductor.networking.free_addresses import autoconfigured_ip
from conductor.networking.networks import NETWORKS, check_mtu_suits, refuse_if_declared
from hostler.ledger.networking import bindings, networks, ports, resources, routers, subnets
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.networking.addresses import Prefix, parse_address, parse_prefix
from hostler.model.networking.networks import Access, Network
from hostler.model.networking.ports import (
    FLOATING_IP,
    ROUTER_GATEWAY,
    ROUTER_INTERFACE,
    FixedIp,
    Port,
)
from hostler.model.networking.subnets import AllocationPool, Ipv6Mode, Subnet, parse_route

MOST_SUBNETS, MOST_AUTOCONFIGURED = 100, 4  # of one network
MOST_PORTS_CHANGED = 1000  # by one request, as SLAAC subnets come or go

_prefix_of = lru_cache(2 * MOST_SUBNETS)(ip_network)  # a bulk create compares each pair


def _create(context: Context, tx: Transaction, wanted: list[Fields]) -> list[Subnet]:
    made, room = [], MOST_PORTS_CHANGED
    for fields in wanted:
        network = common.authorized(context, tx, NETWORKS, fields["network_id"])
        refuse_if_declared(network)
        cidr = _prefix_for(context, tx, fields)
        fields = {"gateway_ip": subnet_checks.default_gateway(cidr)} | _parsed(fields)
        if fields.get("allocation_pools") is None:
            fields["allocation_pools"] = subnet_checks.default_pools(cidr, fields["gateway_ip"])
        subnet = Subnet(cidr=str(cidr), **fields)
        subnet_checks.check(subnet)
        check_mtu_suits([subnet], network.mtu)
        _check_neighbours(tx, subnet)
        if networks.external_for(tx, None, [network]):
            _check_routers(tx, subnet)
        resources.subnets.add(tx, [subnet])
        common.revise(tx, resources.networks, network)
        if subnet.is_autoconfigured:
            room -= _autoconfigure(tx, network, subnet, room)
        made.append(subnet)
    return made


def _update(context: Context, tx: Transaction, stored: Subnet, changes: Fields) -> Subnet:
    refuse_if_declared(resources.networks.get_existing(tx, stored.network_id))
    if changes.get("allocation_pools", ()) is None:
        del changes["allocation_pools"]
    subnet = stored.revised(tx.now, **_parsed(changes))
    subnet_checks.check(subnet)
    if stored.gateway_ip not in (None, subnet.gateway_ip):
        for port in subnets.holders(tx, stored, 1, within=stored.gateway_ip):
            if port.device_owner == ROUTER_INTERFACE:
                raise Conflict(
                    f"The gateway {stored.gateway_ip} is in use by the router {port.device_id}."
                ).named("GatewayIpInUse")
    resources.subnets.save(tx, [subnet])
    return subnet


def _delete(context: Context, tx: Transaction, stored: Subnet) -> None:
    """Addresses that follow from MACs go with it, since no port asked for them."""
    network = resources.networks.get_existing(tx, stored.network_id)
    refuse_if_declared(network)
    most = MOST_PORTS_CHANGED if stored.is_autoconfigured else 0
    holders = subnets.holders(tx, stored, most + 1)
    if len(holders) > most or _is_needed_by_a_router(tx, stored, holders):
        raise Conflict(
            f"Subnet {stored.id} is in use: one or more ports have an address on it."
        ).named("SubnetInUse")
    kept = [[ip for ip in port.fixed_ips if ip.subnet_id != stored.id] for port in holders]
    _readdress(tx, network, holders, kept)
    subnets.delete(tx, [stored])
    common.revise(tx, resources.networks, network)


def _prefix_for(context: Context, db: Reader, fields: Fields) -> Prefix:
    """It takes out the fields that only choose the prefix, and puts in the pool that gave it."""
    version, prefixlen = fields["ip_version"], fields.pop("prefixlen", None)
    cidr = parse_prefix("cidr", text) if (text := fields.pop("cidr", None)) else None
    if cidr:
        subnet_checks.check_prefix("cidr", cidr, version)
        if prefixlen not in (None, cidr.prefixlen):
            raise bad_field("prefixlen", "left out, since cidr is given")
    if fields.pop("use_default_subnetpool", False):
        if fields.get("subnetpool_id"):
            raise bad_field("subnetpool_id", "left out, since use_default_subnetpool is true")
        if (default := subnet_pools.default_pool(context, db, version)) is None:
            raise Invalid(f"There is no default subnet pool for IPv{version}.")
        fields["subnetpool_id"] = default.id
    if not fields.get("subnetpool_id"):
        if cidr is None:
            raise bad_field("cidr", "given, unless a subnet pool is")
        return cidr
    pool = common.find(context, db, subnet_pools.SUBNET_POOLS, fields["subnetpool_id"])
    if pool.ip_version != version:
        raise bad_field("ip_version", f"{pool.ip_version}, as that of the subnet pool is")
    if cidr is None and fields.get("allocation_pools"):
        raise bad_field("allocation_pools", "left out, unless cidr is given")
    return subnet_pools.take_prefix(db, pool, fields["project_id"], cidr, prefixlen)


def _parsed(fields: Fields) -> Fields:
    """As the model has them. Each parser is also given its field's name, for a refusal."""

    def address(field: str, text: str) -> str:
        return str(parse_address(field, text))

    def pool(field: str, given: Fields) -> AllocationPool:
        return AllocationPool(address(field, given["start"]), address(field, given["end"]))

    parsed = dict(fields)
    lists: Fields = {
        "dns_nameservers": address,
        "host_routes": parse_route,
        "allocation_pools": pool,
    }
    for field, value in fields.items():
        if field in lists and (value is not None or field != "allocation_pools"):
            parsed[field] = tuple(lists[field](field, each) for each in value or ())
        elif field == "gateway_ip":
            parsed[field] = address(field, value) if value else None
        elif field in ("ipv6_ra_mode", "ipv6_address_mode") and value:
            parsed[field] = Ipv6Mode(value)
    return parsed


def _check_neighbours(db: Reader, subnet: Subnet) -> None:
    others, cidr = resources.subnets.having(db, "network_id", [subnet.network_id]), subnet.cidr
    for other in others:
        if _prefix_of(other.cidr).overlaps(_prefix_of(cidr)):
            raise Invalid(
                f"cidr: {cidr} overlaps with another subnet of the network, {other.cidr}."
            )
    autoconfigured = sum(each.is_autoconfigured for each in (*others, subnet))
    if len(others) >= MOST_SUBNETS or autoconfigured > MOST_AUTOCONFIGURED:
        raise Conflict(
            f"A network may have at most {MOST_SUBNETS} subnets, and at most "
            f"{MOST_AUTOCONFIGURED} whose addresses follow from MACs."
        )


def _check_routers(db: Reader, subnet: Subnet) -> None:
    """A router is on every subnet of its external network."""
    prefix = ip_network(subnet.cidr)
    for cidr, router_id in routers.prefixes_behind(db, subnet.network_id, subnet.ip_version):
        if prefix.overlaps(ip_network(cidr)):
            raise Conflict(
                f"cidr: {prefix} overlaps with a subnet of the router {router_id}, whose gateway "
                "is on this network. Remove that interface or that gateway first."
            )


def _is_needed_by_a_router(db: Reader, subnet: Subnet, holders: list[Port]) -> bool:
    if any(port.device_owner == ROUTER_INTERFACE for port in holders):
        return True
    router_ids = [port.device_id for port in holders if port.device_owner == ROUTER_GATEWAY]
    found, prefix = resources.routers.get_many(db, router_ids).values(), ip_network(subnet.cidr)
    return any(ip_address(route.nexthop) in prefix for router in found for route in router.routes)


def _autoconfigure(tx: Transaction, network: Network, subnet: Subnet, most: int) -> int:
    """Guests will give themselves addresses, which their ports must have. Returns how many."""
    present = resources.ports.records.page(tx, most=most + 1, network_id=network.id)
    if len(present) > most:
        raise Conflict(
            f"The subnet {subnet.cidr} would give an address to every port of its network, "
            f"and one request may change at most {MOST_PORTS_CHANGED} ports."
        )
    some = [port for port in present if port.device_owner not in (ROUTER_INTERFACE, FLOATING_IP)]
    more = [[*port.fixed_ips, autoconfigured_ip(subnet, port.mac_address)] for port in some]
    _readdress(tx, network, some, more)
    return len(present)


def _readdress(
    tx: Transaction, network: Network, stored: list[Port], fixed_ips: list[list[FixedIp]]
) -> None:
    pairs = zip(stored, fixed_ips, strict=True)
    changed = [port.revised(tx.now, fixed_ips=tuple(its)) for port, its in pairs]
    ports.save_many(tx, stored, changed, network)
    bindings.refresh_nics(tx, changed)


def _network_owner(context: Context, db: Reader, subnet: Subnet) -> str:
    return resources.networks.get_existing(db, subnet.network_id).project_id


def _details(context: Context, db: Reader, some: Sequence[Subnet]) -> Mapping[str, Any]:
    theirs = resources.networks.get_many(db, {each.network_id for each in some}).values()
    shared, external = (
        networks.open_to(db, context.caller.project_id, access, theirs) for access in Access
    )
    return {
        each.id: {"shared": each.network_id in shared, "external": each.network_id in external}
        for each in some
    }


SUBNETS = Kind(
    rows=resources.subnets,
    title="Subnet",
    create=_create,
    update=_update,
    delete=_delete,
    details=_details,
    shared=lambda context, db: subnets.on_open_networks(context.caller.project_id),
    co_owner=_network_owner,
    conditions={
        "shared": lambda context, wanted: subnets.has_access(
            context.caller.project_id, Access.SHARED, wanted
        ),
        "external": lambda context, wanted: subnets.has_access(
            context.caller.project_id, Access.EXTERNAL, wanted
        ),
    },
)
