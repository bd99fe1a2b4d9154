"""Flavors, and who may use the private ones."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.rows import Records, among, rows_for
from hostler.ledger.schema import flavor_access, flavors
from hostler.ledger.session import Reader, Transaction
from hostler.model.flavors import Flavor

_RECORDS = Records(flavors, Flavor)
_GRANTS = sa.select(flavor_access).where(among(flavor_access.c.flavor_id))


def add(tx: Transaction, flavor: Flavor) -> None:
    _RECORDS.insert(tx, [flavor])


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Flavor]:
    return _RECORDS.by_id(db, ids)


def grants(db: Reader, flavor_ids: Collection[str]) -> set[tuple[str, str]]:
    """The pairs of a flavor and a project that may use it."""
    return {(row.flavor_id, row.project_id) for row in rows_for(db, _GRANTS, flavor_ids)}
