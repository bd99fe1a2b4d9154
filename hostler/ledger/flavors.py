"""Flavors, and who may use the private ones."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import Records, among, given, rows_for
from hostler.ledger.schema import flavor_access, flavors
from hostler.ledger.session import Reader, Transaction
from hostler.model.flavors import Flavor
from hostler.model.searches import FlavorSearch

_RECORDS = Records(flavors, Flavor)
_GRANTS = sa.select(flavor_access).where(among(flavor_access.c.flavor_id))

add, get_many = _RECORDS.add, _RECORDS.get_many
save = _RECORDS.save  # servers keep the copy that they were created with


def grants(db: Reader, flavor_ids: Collection[str]) -> set[tuple[str, str]]:
    """The pairs of a flavor and a project that may use it."""
    return {(row.flavor_id, row.project_id) for row in rows_for(db, _GRANTS, flavor_ids)}


def name_taken(db: Reader, name: str) -> bool:
    return db.exists(flavors, name=name)


def usable_by(db: Reader, project_id: str) -> list[Flavor]:
    return page(db, FlavorSearch(usable_by=project_id), None, None)


def page(db: Reader, search: FlavorSearch, after: Flavor | None, most: int | None) -> list[Flavor]:
    query = _RECORDS.select.filter_by(**given(public=search.public)).where(
        flavors.c.memory_mb >= search.min_memory_mb, flavors.c.root_gb >= search.min_root_gb
    )
    if search.usable_by is not None:
        granted = sa.select(flavor_access.c.flavor_id).filter_by(project_id=search.usable_by)
        query = query.where(sa.or_(flavors.c.public, flavors.c.id.in_(granted)))
    key = flavors.c[search.order_by], flavors.c.id
    if after:
        row, marker = sa.tuple_(*key), (getattr(after, search.order_by), after.id)
        query = query.where(row < marker if search.descending else row > marker)
    order = [column.desc() if search.descending else column.asc() for column in key]
    return _RECORDS.find(db, query.order_by(*order).limit(most))


def delete(tx: Transaction, flavor_id: str) -> None:
    tx.delete(flavor_access, flavor_id=flavor_id)
    tx.delete(flavors, id=flavor_id)


def grant(tx: Transaction, flavor_id: str, project_id: str) -> None:
    tx.execute(flavor_access.insert(), {"flavor_id": flavor_id, "project_id": project_id})


def revoke(tx: Transaction, flavor_id: str, project_id: str) -> None:
    tx.delete(flavor_access, flavor_id=flavor_id, project_id=project_id)
