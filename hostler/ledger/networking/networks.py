"""Which projects a network is open to, and what is on it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from hostler.ledger.networking import resources
from hostler.ledger.records import among, grouped, rows_for
from hostler.ledger.schema.networking import networks, ports, rbac_policies, subnets
from hostler.ledger.session import Condition, Reader
from hostler.model.networking.networks import Access, Network
from hostler.model.networking.ports import Port

_FOR_ALL = {Access.SHARED: networks.c.shared, Access.EXTERNAL: networks.c.external}
_GRANTED = sa.select(rbac_policies.c.network_id).where(
    rbac_policies.c.target_project_id == sa.bindparam("project"),
    rbac_policies.c.action == sa.bindparam("access"),
)
_SUBNET_IDS = (
    sa.select(subnets.c.network_id, subnets.c.id)
    .where(among(subnets.c.network_id))
    .order_by(subnets.c.id)
)


def usable_by(db: Reader, project_id: str, some: Iterable[Network]) -> set[str]:
    """The ids of those that the project owns, or that are shared with it."""
    some = list(some)
    own = {each.id for each in some if each.project_id == project_id}
    return own | open_to(db, project_id, Access.SHARED, [n for n in some if n.id not in own])


def external_for(db: Reader, project_id: str, some: Collection[Network]) -> set[str]:
    """The ids of those on which the project may have gateways and floating IPs."""
    return open_to(db, project_id, Access.EXTERNAL, some)


def open_to(db: Reader, project_id: str, access: Access, some: Collection[Network]) -> set[str]:
    """The ids of those that give this access to all projects, or to this one."""
    for_all = {each.id for each in some if getattr(each, _FOR_ALL[access].name)}
    if others := {each.id for each in some} - for_all:
        return for_all | others.intersection(
            db.scalars(_GRANTED, project=project_id, access=access)
        )
    return for_all


def scopes(project_id: str, accesses: Collection[Access] = Access) -> list[Condition]:
    """A network that meets any of them gives the project one of these kinds of access."""
    granted = sa.select(rbac_policies.c.network_id).where(
        rbac_policies.c.target_project_id == project_id, rbac_policies.c.action.in_(list(accesses))
    )
    return [*(_FOR_ALL[each] == sa.true() for each in accesses), networks.c.id.in_(granted)]


def on_open_network(
    network_id: sa.ColumnElement[Any], project_id: str, accesses: Collection[Access] = Access
) -> Condition:
    """Whether the column names a network that is in `scopes`."""
    selects = (sa.select(networks.c.id).where(each) for each in scopes(project_id, accesses))
    return network_id.in_(sa.select(sa.union(*selects).subquery()))


def has_access(project_id: str, access: Access, wanted: Sequence[bool]) -> Condition:
    """Whether a network's being open to the project is one of these truths."""
    is_open = on_open_network(networks.c.id, project_id, [access])
    return sa.or_(*(is_open if each else ~is_open for each in set(wanted)))


def subnet_ids(db: Reader, network_ids: Collection[str]) -> dict[str, list[str]]:
    return grouped(rows_for(db, _SUBNET_IDS, network_ids), network_ids)


def on_segment(db: Reader, physical_network: str, segmentation_id: int | None) -> Network | None:
    where = {"physical_network": physical_network, "segmentation_id": segmentation_id}
    return resources.networks.records.get(db, **where)


def first_ports(db: Reader, network_id: str, most: int) -> list[Port]:
    """Those that a device has come first."""
    page, unowned = resources.ports.records.page, ports.c.device_owner == ""
    owned = page(db, ~unowned, most=1, network_id=network_id)
    return owned or page(db, most=most, network_id=network_id)
