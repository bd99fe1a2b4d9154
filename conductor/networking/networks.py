"""Networks."""

from collections.abc import Mapping, Sequence
from typing import Any

from conductor.context import Context
from conductor.networking import common
from conductor.networking.common import Fields, Kind
from hostler.ledger.networking import floating_ips, networks, ports, resources
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.networking.networks import Access, Network, NetworkType

_MOST_REMNANTS = 1000  # ports that go with their network


def refuse_if_declared(network: Network) -> None:
    if network.is_declared:
        raise Conflict(
            f"Network {network.id} is declared by the section [network.{network.name}] of the "
            "configuration, and only that section can change it."
        ).named("NetworkIsDeclared")


def _create(context: Context, tx: Transaction, fields: Fields) -> Network:
    network_type = NetworkType(fields.get("network_type") or NetworkType.GENEVE)
    mtu = _checked_mtu(context, network_type, fields.get("mtu"))
    network = Network(**fields | {"network_type": network_type, "mtu": mtu})
    _check_segment(tx, network)
    resources.networks.add(tx, [network])
    return network


def _update(context: Context, tx: Transaction, stored: Network, changes: Fields) -> Network:
    refuse_if_declared(stored)
    if "mtu" in changes:
        changes["mtu"] = _checked_mtu(context, stored.network_type, changes["mtu"])
    return common.revise(tx, resources.networks, stored, **changes)


def _delete(context: Context, tx: Transaction, stored: Network) -> None:
    refuse_if_declared(stored)
    floating_ips.delete_free(tx, stored.id)
    if remnants := networks.first_ports(tx, stored.id, _MOST_REMNANTS + 1):
        raise Conflict(f"Network {stored.id} is in use.").named("NetworkInUse")
    ports.delete(tx, remnants)
    for rows in resources.subnets, resources.rbac_policies:
        rows.delete(tx, rows.having(tx, "network_id", [stored.id]))
    resources.networks.delete(tx, [stored])


def _checked_mtu(context: Context, network_type: NetworkType, mtu: int | None) -> int:
    option = "geneve_mtu" if network_type is NetworkType.GENEVE else "provider_mtu"
    most: int = context.conf.networking[option]
    if mtu and mtu > most:
        raise Invalid(f"The MTU {mtu} is too big: [networking] {option} allows at most {most}.")
    return mtu or most


def _check_segment(db: Reader, network: Network) -> None:
    kind, physical, tag = network.network_type, network.physical_network, network.segmentation_id
    if (physical is None) != (kind is NetworkType.GENEVE):
        wanted = "given for a flat or VLAN network, and for no other"
        raise bad_field("provider:physical_network", wanted)
    if (tag is None) == (kind is NetworkType.VLAN):
        raise bad_field("provider:segmentation_id", "given for a VLAN network, and for no other")
    if physical and networks.on_segment(db, physical, tag):
        segment = f"VLAN {tag}" if tag else "The flat segment"
        raise Conflict(f"{segment} of the physical network {physical} is in use.").named(
            "VlanIdInUse" if tag else "FlatNetworkInUse"
        )


def _details(context: Context, db: Reader, some: Sequence[Network]) -> Mapping[str, Any]:
    """A network is shown as shared or external to each project for which it is so."""
    subnets = networks.subnet_ids(db, [each.id for each in some])
    shared, external = (
        networks.open_to(db, context.caller.project_id, access, some) for access in Access
    )
    return {
        each.id: {
            "subnets": subnets[each.id],
            "shared": each.id in shared,
            "external": each.id in external,
            "port_security_enabled": each.port_security_enabled and not each.is_declared,
        }
        for each in some
    }


NETWORKS = Kind(
    rows=resources.networks,
    title="Network",
    create=common.one_by_one(_create),
    update=_update,
    delete=_delete,
    details=_details,
    shared=lambda context, db: networks.scopes(context.caller.project_id),
    conditions={
        field: lambda context, wanted, access=access: networks.has_access(
            context.caller.project_id, access, wanted
        )
        for field, access in (("shared", Access.SHARED), ("external", Access.EXTERNAL))
    },
)
