"""Setting running totals afresh from the rows that they sum up."""

from collections import defaultdict

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger import claims, quotas, schema, servers
from hostler.ledger.session import Transaction
from hostler.model.allocations import Amounts
from hostler.model.quotas import Usage
from hostler.model.topology import NOTHING_HELD

_HOSTS = schema.hosts


def of_host(tx: Transaction, name: str) -> bool:
    """Returns whether they were wrong."""
    owners = sa.select(schema.claims.c.server_id).where(schema.claims.c.host == name)
    held = [c for c in claims.of_servers(tx, tx.execute(owners).scalars().all()) if c.host == name]
    used, holdings = Amounts(), NOTHING_HELD
    for claim in held:
        used, holdings = used + claim.amounts, holdings + claim.allocation
    due = {f"used_{kind}": amount for kind, amount in asdict(used).items()}
    due |= {"claims": len(held), "held": holdings}
    stored = tx.execute(sa.select(*_HOSTS.c[*due]).where(_HOSTS.c.name == name)).first()
    if stored is None or stored._asdict() == due:
        return False
    tx.execute(_HOSTS.update().where(_HOSTS.c.name == name).values(due))
    tx.touch_hosts([name])
    return True


def of_project(tx: Transaction, project_id: str) -> dict[str, tuple[Usage, Usage]]:
    """Returns the usage before and after, for each of its users whose total was wrong."""
    charged = servers.RECORDS.select.filter_by(project_id=project_id, holds_quota=True)
    due: defaultdict[str, Usage] = defaultdict(Usage)
    for server in servers.RECORDS.find(tx, charged):
        due[server.user_id] += server.usage
    listed = sa.select(schema.quota_usage.c.user_id).filter_by(project_id=project_id)
    wrong = {}
    for user_id in sorted({*due, *tx.execute(listed).scalars()}):
        before, after = quotas.user_usage(tx, project_id, user_id), due[user_id]
        if before != after:
            wrong[user_id] = before, after
            quotas.add_usage(tx, {(project_id, user_id): after - before})
    return wrong
