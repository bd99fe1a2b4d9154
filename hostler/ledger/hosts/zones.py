"""Availability zones. A zone exists while a host is in it, be the host up or not."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import hosts
from hostler.ledger.session import Reader

_NAMED = sa.select(hosts.c.zone).where(among(hosts.c.zone)).distinct()
_ANY_ZONELESS = sa.select(hosts.c.id).where(hosts.c.zone.is_(None)).limit(1)


def existing(db: Reader, names: Collection[str], default_zone: str) -> set[str]:
    """Those of the names that some host is in."""
    found = {row.zone for row in rows_for(db, _NAMED, names)}
    if default_zone in names and default_zone not in found and db.execute(_ANY_ZONELESS).first():
        found.add(default_zone)
    return found


def hosts_in(db: Reader, name: str, default_zone: str, most: int | None = None) -> set[str]:
    inside = hosts.c.zone == name
    if name == default_zone:
        inside |= hosts.c.zone.is_(None)
    return {row.name for row in db.execute(sa.select(hosts.c.name).where(inside).limit(most))}
