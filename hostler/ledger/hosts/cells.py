"""Cells: when each one's broker was last reached, and which are cut off."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger import hosts as host_rows
from hostler.ledger.schema import cells, hosts
from hostler.ledger.session import Reader, Transaction

_KINDS_OF_HOST = sa.select(*hosts.c["cell", "cut_off", "heard"]).distinct()
_UPDATE = cells.update().where(cells.c.name == sa.bindparam("cell"))


class CellsByHealth(NamedTuple):
    """The cells that have a host of each kind."""

    cut_off: set[str]
    not_cut_off: set[str]
    heard: set[str]


def by_health(db: Reader) -> CellsByHealth:
    found = CellsByHealth(set(), set(), set())
    for cell, cut_off, heard in db.execute(_KINDS_OF_HOST).all():
        (found.cut_off if cut_off else found.not_cut_off).add(cell)
        if heard:
            found.heard.add(cell)
    return found


def record_reached(tx: Transaction, times: Mapping[str, float]) -> dict[str, float]:
    """Add one conductor's times. Returns each cell's latest, whichever conductor it is from."""
    known = dict(tx.execute(sa.select(cells.c.name, cells.c.reached_at)).all())
    new = {cell: at for cell, at in times.items() if cell not in known}
    later = {cell: at for cell, at in times.items() if at > known.get(cell, at)}
    tx.execute_many(cells.insert(), [{"name": c, "reached_at": at} for c, at in new.items()])
    tx.execute_many(_UPDATE, [{"cell": c, "reached_at": at} for c, at in later.items()])
    return known | new | later


def set_cut_off(tx: Transaction, names: Collection[str], cut_off: bool) -> None:
    differing = sa.select(hosts.c.name).where(hosts.c.cell.in_(names), hosts.c.cut_off != cut_off)
    host_rows.update(tx, tx.scalars(differing) if names else [], cut_off=cut_off)
