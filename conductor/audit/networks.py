"""What the resources of the Networking API name, whose they are, and how many a project has."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import NetworkingRows
from hostler.model.networking.networks import Access
from hostler.model.networking.ports import ROUTER_INTERFACE
from hostler.model.networking.resources import Resource

_Reference = tuple[Resource, str, str | None, Mapping[str, Resource]]


def check(rows: NetworkingRows) -> Iterator[Violation]:
    for owner, noun, id_, known in _references(rows):
        if id_ is not None and id_ not in known:
            message = f"The {owner.kind} {owner.id} names the {noun} {id_}, which is gone."
            yield violation("reference-dangling", message, resource=owner.id)
    yield from _check_floating_ips(rows)
    yield from _check_usage(rows)


def check_access(rows: NetworkingRows, of_admins: Container[str]) -> Iterator[Violation]:
    """An admin may join any network. A retired one is shared with nobody, and keeps its ports."""
    granted = {(p.network_id, p.action, p.target_project_id) for p in rows.rbac_policies.values()}
    for user, network_id, access in _uses(rows):
        network, project_id = rows.networks.get(network_id), user.project_id
        if network is None or network.is_retired or project_id in ("", network.project_id):
            continue
        for_all = network.shared if access is Access.SHARED else network.external
        if not (for_all or project_id in of_admins or (network_id, access, project_id) in granted):
            message = (
                f"The {user.kind} {user.id} of project {project_id} is on the network "
                f"{network_id}, which that project may not use."
            )
            yield violation("network-forbidden", message, project=project_id, resource=user.id)


def _uses(rows: NetworkingRows) -> Iterator[tuple[Resource, str, Access]]:
    for port in rows.ports.values():
        if not port.placed_by_admin:
            yield port, port.network_id, Access.SHARED
    for floating_ip in rows.floating_ips.values():
        yield floating_ip, floating_ip.floating_network_id, Access.EXTERNAL
    for router in rows.routers.values():
        if gateway := rows.ports.get(router.gateway_port_id or ""):
            yield router, gateway.network_id, Access.EXTERNAL


def _references(rows: NetworkingRows) -> Iterator[_Reference]:
    for policy in rows.rbac_policies.values():
        yield policy, "network", policy.network_id, rows.networks
    for subnet in rows.subnets.values():
        yield subnet, "network", subnet.network_id, rows.networks
        yield subnet, "subnet pool", subnet.subnetpool_id, rows.subnet_pools
    for port in rows.ports.values():
        yield port, "network", port.network_id, rows.networks
        for fixed in port.fixed_ips:
            yield port, "subnet", fixed.subnet_id, rows.subnets
        for group_id in port.security_group_ids:
            yield port, "security group", group_id, rows.security_groups
    for rule in rows.security_group_rules.values():
        yield rule, "security group", rule.security_group_id, rows.security_groups
        yield rule, "remote group", rule.remote_group_id, rows.security_groups
    for router in rows.routers.values():
        yield router, "port", router.gateway_port_id, rows.ports
    for floating_ip in rows.floating_ips.values():
        yield floating_ip, "network", floating_ip.floating_network_id, rows.networks
        yield floating_ip, "port", floating_ip.floating_port_id, rows.ports


def _check_floating_ips(rows: NetworkingRows) -> Iterator[Violation]:
    """One that points at an address needs a router from that subnet to its own network."""
    interfaces = (port for port in rows.ports.values() if port.device_owner == ROUTER_INTERFACE)
    inside = {(port.device_id, each.subnet_id) for port in interfaces for each in port.fixed_ips}
    gateways = ((r.id, rows.ports.get(r.gateway_port_id or "")) for r in rows.routers.values())
    outside = {router_id: gateway.network_id for router_id, gateway in gateways if gateway}
    for each in rows.floating_ips.values():
        if not (each.port_id or each.fixed_ip_address or each.router_id):
            continue
        port = rows.ports.get(each.port_id or "")
        subnets = {fixed.ip_address: fixed.subnet_id for fixed in (port.fixed_ips if port else ())}
        subnet_id, router_id = subnets.get(each.fixed_ip_address or ""), each.router_id or ""
        if (router_id, subnet_id) not in inside or outside.get(
            router_id
        ) != each.floating_network_id:
            message = (
                f"The floating IP {each.floating_ip_address} points at {each.fixed_ip_address} "
                f"of port {each.port_id}, and router {each.router_id} does not lead there."
            )
            yield violation("floating-ip-unrouted", message, resource=each.id)


def _check_usage(rows: NetworkingRows) -> Iterator[Violation]:
    held = Counter((each.project_id, each.kind) for each in rows.resources())
    charged = Counter({(row.project_id, row.kind): row.amount for row in rows.usage})
    for key in held.keys() | charged.keys():
        if held[key] != charged[key]:
            project_id, kind = key
            message = (
                f"Project {project_id or '(none)'} is charged {charged[key]} against the quota "
                f"{kind}, and has {held[key]}."
            )
            yield violation("network-usage-wrong", message, project=project_id)
