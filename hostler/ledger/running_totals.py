"""Setting running totals afresh from the rows that they sum up."""

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger import claims, quotas, schema
from hostler.ledger.session import Transaction
from hostler.model.fits import NOTHING_HELD
from hostler.model.quotas import Usage
from hostler.model.resources import Amounts

_HOSTS, _SERVERS = schema.hosts, schema.servers


def of_host(tx: Transaction, name: str) -> bool:
    """Returns whether they were wrong."""
    owners = sa.select(schema.claims.c.server_id).where(schema.claims.c.host == name)
    held = [c for c in claims.of_servers(tx, tx.execute(owners).scalars().all()) if c.host == name]
    used, holdings = Amounts(), NOTHING_HELD
    for claim in held:
        used, holdings = used + claim.amounts, holdings.plus(claim.fit, claim.resources)
    due = {f"used_{kind}": amount for kind, amount in asdict(used).items()}
    due |= {"claims": len(held), "held": holdings}
    stored = tx.execute(sa.select(*_HOSTS.c[*due]).where(_HOSTS.c.name == name)).first()
    if stored is None or stored._asdict() == due:
        return False
    tx.execute(_HOSTS.update().where(_HOSTS.c.name == name).values(due))
    tx.touch_hosts([name])
    return True


def of_project(tx: Transaction, project_id: str) -> tuple[Usage, Usage]:
    """Returns its usage before and after."""
    charged = sa.select(_SERVERS.c.spec).filter_by(project_id=project_id, holds_quota=True)
    before, after = quotas.usage(tx, [project_id])[project_id], Usage()
    for spec in tx.execute(charged).scalars().all():
        after = after.plus(spec.flavor, 1)
    if before != after:
        tx.execute(schema.quota_usage.delete().filter_by(project_id=project_id))
        quotas.add_usage(tx, {project_id: after})
    return before, after
