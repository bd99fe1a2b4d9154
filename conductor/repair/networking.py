"""Mending the rows of the Networking API where no guest has a say. No step lets more traffic in."""

from conductor.repair.steps import RepairAction, RepairStep, Unsafe
from hostler.ledger.networking import ports, projects, resources, security_groups
from hostler.ledger.session import Transaction
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import FLOATING_IP, ROUTER_GATEWAY, Port

_DELETE_IT = "Delete that resource, or restore a backup that has what it names."


def recount_usage(tx: Transaction, project_id: str) -> list[RepairStep]:
    projects.recount_usage(tx, project_id)
    message = f"Counted the networks, ports and the like of project {project_id or '(none)'} again."
    return RepairAction.RECOUNT_QUOTA.done(message)


def reindex_port(tx: Transaction, port_id: str) -> list[RepairStep]:
    """Hold its addresses and its places in groups anew, or none if it is gone."""
    ports.unindex(tx, port_id)
    if port := resources.ports.get(tx, port_id):
        if (network := resources.networks.get(tx, port.network_id)) is None:
            raise Unsafe(_DELETE_IT)
        require_free(tx, port, network)
        ports.index(tx, [port], {network.id: network})
    message = f"Port {port_id} now holds its own addresses and places in groups, and no others."
    return RepairAction.RECLAIM_ADDRESSES.done(message)


def require_free(tx: Transaction, port: Port, network: Network) -> None:
    for address in (fixed.ip_address for fixed in port.fixed_ips):
        if holder_id := ports.holder_of(tx, network, address):
            holder = resources.ports.get(tx, holder_id)
            name = f"server {holder.server_id}" if holder and holder.server_id else None
            raise Unsafe(
                f"Its address {address} is held by {name or f'port {holder_id}'}. "
                "Remove one of the two, and run the repair again."
            )


def delete_orphan(tx: Transaction, port_id: str) -> list[RepairStep]:
    """The port of a router or a floating IP that is gone."""
    port = resources.ports.get(tx, port_id)
    if port is None or _has_owner(tx, port):
        return []
    ports.delete(tx, [port])
    return RepairAction.RELEASE.done(f"Deleted port {port_id}, whose {port.device_owner} is gone.")


def drop_references(tx: Transaction, id_: str) -> list[RepairStep]:
    """Of a rule or a port to a group that is gone, and of a policy to such a network."""
    groups = resources.security_groups
    if rule := resources.security_group_rules.get(tx, id_):
        named = {rule.security_group_id, rule.remote_group_id or rule.security_group_id}
        if groups.get_many(tx, named).keys() == named:
            return []
        resources.security_group_rules.delete(tx, [rule])
        security_groups.note_changed_rules(tx, named)
        return RepairAction.DROP_REFERENCE.done(f"Deleted rule {id_}, whose group is gone.")
    if (policy := resources.rbac_policies.get(tx, id_)) and not resources.networks.get(
        tx, policy.network_id
    ):
        resources.rbac_policies.delete(tx, [policy])
        return RepairAction.DROP_REFERENCE.done(f"Deleted policy {id_}, whose network is gone.")
    if (port := resources.ports.get(tx, id_)) and (
        network := resources.networks.get(tx, port.network_id)
    ):
        present = groups.get_many(tx, port.security_group_ids)
        kept = tuple(group_id for group_id in port.security_group_ids if group_id in present)
        if kept != port.security_group_ids:
            ports.save(tx, port, port.revised(tx.now, security_group_ids=kept), network)
            return RepairAction.DROP_REFERENCE.done(f"Port {id_} has left groups that are gone.")
    raise Unsafe(_DELETE_IT)


def _has_owner(tx: Transaction, port: Port) -> bool:
    if port.device_owner == FLOATING_IP:
        return bool(resources.floating_ips.records.get(tx, floating_port_id=port.id))
    router = resources.routers.get(tx, port.device_id)
    return bool(
        router and (port.device_owner != ROUTER_GATEWAY or router.gateway_port_id == port.id)
    )
