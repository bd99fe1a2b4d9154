"""What leases and projects hold, for the schedulers."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import claims, projects, servers
from hostler.ledger.session import Reader
from hostler.model.allocations import MILLI, Amounts, Claim

_AMOUNTS = claims.c[*Amounts.__struct_fields__]
_JOINED = servers.join(claims, claims.c.server_id == servers.c.id)
_OF_RESERVATIONS = (
    sa.select(servers.c.lease_id, *claims.c["server_id", "host", "fit", "resources"], *_AMOUNTS)
    .select_from(_JOINED)
    .where(among(servers.c.reservation_id))
)
_LIVING = among(servers.c.project_id), servers.c.deleted == sa.false()
_SUMS = (
    sa.select(servers.c.project_id, *map(sa.func.sum, _AMOUNTS))
    .select_from(_JOINED)
    .where(*_LIVING)
    .group_by(servers.c.project_id)
)
_FITS = (
    sa.select(servers.c.project_id, claims.c.fit)
    .select_from(_JOINED)
    .where(*_LIVING, claims.c.fit.is_not(None))
)
_NAMES = sa.select(projects.c.id, projects.c.name).where(among(projects.c.id))


def claims_by_lease(db: Reader, reservation_ids: Collection[str]) -> dict[str, list[Claim]]:
    found: defaultdict[str, list[Claim]] = defaultdict(list)
    rows = rows_for(db, _OF_RESERVATIONS, reservation_ids)
    for lease_id, server_id, host, fit, resources, *amounts in rows:
        found[lease_id].append(Claim(server_id, host, Amounts(*amounts), fit, resources or ()))
    return found


def by_project(db: Reader, project_ids: Collection[str]) -> dict[str, Amounts]:
    """All that their servers claim, leased or not, with pinned CPUs and huge pages."""
    found = dict.fromkeys(project_ids, Amounts())
    for project_id, *sums in rows_for(db, _SUMS, project_ids):
        found[project_id] = Amounts(*map(int, sums))
    for project_id, fit in rows_for(db, _FITS, project_ids):
        huge_mb = sum(cell.memory_mb for cell in fit.cells) if fit.huge else 0
        found[project_id] += Amounts(len(fit.held_cpus) * MILLI, huge_mb)
    return found


def project_names(db: Reader, project_ids: Collection[str]) -> dict[str, str]:
    return {row.id: row.name for row in rows_for(db, _NAMES, project_ids)}
