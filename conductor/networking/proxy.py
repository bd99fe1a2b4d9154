"""What Compute's older routes ask of security groups and floating IPs.

As when Nova calls Neutron, a request must pass the rules of both APIs.
"""

from collections.abc import Iterator

from conductor.context import Context, read, transaction
from conductor.networking import floating_ips, listing, usable
from conductor.networking.common import Kind, Shown, calling
from conductor.networking.default_groups import default_group_id
from conductor.networking.ports import PORTS
from conductor.networking.security_groups import SECURITY_GROUPS
from conductor.servers import queries
from conductor.servers.networks import group_called
from hostler.ledger.networking import networks, resources, server_ports
from hostler.ledger.networking.resources import R
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.networking.networks import Access, Network
from hostler.model.networking.ports import MOST_SECURITY_GROUPS, Port
from hostler.model.networking.routers import FloatingIp
from hostler.model.networking.searches import Search
from hostler.model.networking.security_groups import DEFAULT_GROUP, SecurityGroup
from hostler.model.servers import Server


def search(
    context: Context, kind: Kind[R], marker: str | None, all_projects: bool = False
) -> Iterator[Shown[R]]:
    filters = {} if all_projects else {"project_id": [context.caller.project_id]}
    caller = calling(context, "get", kind)
    return listing.find(caller, kind, Search(filters=filters), marker, context.conf.api.max_limit)


def name_of(context: Context, kind: Kind[R], id_: str) -> str:
    """Of what something that the caller may see refers to."""
    with read(context) as db:
        found = kind.rows.get(db, id_)
    return (found and found.name) or id_


def groups_of(context: Context, server_id: str) -> list[SecurityGroup]:
    with read(context) as db:
        server = queries.find(context, db, server_id)
        calling(context, "get", SECURITY_GROUPS, server.project_id)
        ids = {id_ for port in server_ports.of(db, server) for id_ in port.security_group_ids}
        return sorted(resources.security_groups.get_many(db, ids).values(), key=lambda g: g.name)


def add_group(context: Context, server_id: str, name: str) -> None:
    """To every port of the server, or to none."""
    with transaction(context) as tx:
        server = queries.find(context, tx, server_id, even_locked=True)
        group_id, ports = _group_id(tx, server, name), server_ports.of(tx, server)
        if not ports:
            raise NotFound(f"Instance {server.id} has no port to put in a security group.")
        for port in (port for port in ports if group_id not in port.security_group_ids):
            if len(port.security_group_ids) >= MOST_SECURITY_GROUPS:
                raise Invalid(f"A port may have at most {MOST_SECURITY_GROUPS} security groups.")
            _set_groups(context, tx, port, [*port.security_group_ids, group_id])


def remove_group(context: Context, server_id: str, name: str) -> None:
    with transaction(context) as tx:
        server = queries.find(context, tx, server_id, even_locked=True)
        group_id = _group_id(tx, server, name)
        members = [
            port for port in server_ports.of(tx, server) if group_id in port.security_group_ids
        ]
        if not members:
            raise NotFound(f"Security group {name} is not associated with instance {server.id}.")
        for port in members:
            _set_groups(context, tx, port, [i for i in port.security_group_ids if i != group_id])


def pools(context: Context) -> list[Network]:
    """Nova's name for the external networks that are open to the caller's project."""
    visible = list(usable.list_networks(context, [Access.EXTERNAL]))
    with read(context) as db:
        ids = networks.external_for(db, context.caller.project_id, visible)
    return [network for network in visible if network.id in ids]


def pool(context: Context, name: str | None) -> Network:
    """By its id or its name. With neither, the default one, or else the only one."""
    every = pools(context)
    if name:
        found = [n for n in every if n.id == name] or [n for n in every if n.name == name]
    else:
        found = [network for network in every if network.is_default] or every
    if not found:
        raise NotFound(
            f"Floating IP pool not found: there is no external network {name or 'at all'}."
        )
    if len(found) > 1:
        raise Invalid("pool: there are several such external networks. Give the id of one.")
    return found[0]


def add_floating_ip(context: Context, server_id: str, address: str, fixed: str | None) -> None:
    """At that address of the server's, or at its first of IPv4."""
    with transaction(context) as tx:
        server = queries.find(context, tx, server_id, even_locked=True)
        floating = _floating_ip(context, tx, server, address)
        targets = [
            (port, each.ip_address)
            for port in server_ports.of(tx, server)
            for each in floating_ips.ipv4_of(port)
            if fixed in (None, each.ip_address)
        ]
        if not targets:
            raise Invalid(f"Instance {server.id} has no fixed IPv4 address {fixed or 'at all'}.")
        try:
            floating_ips.point(tx, floating, *targets[0])
        except (Conflict, NotFound) as error:  # Nova's clients expect a 400
            raise Invalid(str(error)) from None


def remove_floating_ip(context: Context, server_id: str, address: str) -> None:
    with transaction(context) as tx:
        server = queries.find(context, tx, server_id, even_locked=True)
        floating = _floating_ip(context, tx, server, address)
        if floating.port_id not in {port.id for port in server_ports.of(tx, server)}:
            raise Conflict(f"Floating IP {address} is not associated with instance {server.id}.")
        floating_ips.point(tx, floating, None, None)


def _group_id(tx: Transaction, server: Server, name: str) -> str:
    if name == DEFAULT_GROUP:
        return default_group_id(tx, server.project_id)
    if group := group_called(name, server_ports.groups_called(tx, server.project_id, [name])):
        return group.id
    raise SECURITY_GROUPS.not_found(name)


def _set_groups(context: Context, tx: Transaction, port: Port, group_ids: list[str]) -> None:
    assert PORTS.update
    caller = calling(context, "update", PORTS, port.project_id)
    PORTS.update(caller, tx, port, {"security_group_ids": group_ids})


def _floating_ip(context: Context, db: Reader, server: Server, address: str) -> FloatingIp:
    calling(context, "update", floating_ips.FLOATING_IPS, server.project_id)
    having = resources.floating_ips.having(db, "floating_ip_address", [address])
    found = [each for each in having if each.project_id == server.project_id]
    if not found:
        raise floating_ips.FLOATING_IPS.not_found(address)
    if len(found) > 1:
        raise Conflict(f"Several external networks have the floating IP {address}.")
    return found[0]
