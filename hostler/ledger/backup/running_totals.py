"""Setting running totals afresh from the rows that they sum up."""

from collections import defaultdict

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger import claims, quotas, schema
from hostler.ledger.session import Transaction
from hostler.model.allocations import Amounts
from hostler.model.quotas import Usage
from hostler.model.topology import NOTHING_HELD

_HOSTS, _SERVERS = schema.hosts, schema.servers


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
    charged = sa.select(*_SERVERS.c["user_id", "spec", "move"])
    due: defaultdict[str, Usage] = defaultdict(Usage)
    charged = charged.filter_by(project_id=project_id, holds_quota=True)
    for user_id, spec, move in tx.execute(charged):
        owed = due[user_id].plus((move.former if move else spec).flavor, 1)
        extra = move.extra if move else Usage()
        due[user_id] = Usage(owed.instances, owed.cores + extra.cores, owed.ram + extra.ram)
    listed = sa.select(schema.quota_usage.c.user_id).filter_by(project_id=project_id)
    wrong = {}
    for user_id in sorted({*due, *tx.execute(listed).scalars()}):
        before, after = quotas.user_usage(tx, project_id, user_id), due[user_id]
        if before != after:
            wrong[user_id] = before, after
            owner = {"project_id": project_id, "user_id": user_id}
            tx.execute(schema.quota_usage.delete().filter_by(**owner))
            quotas.add_usage(tx, {(project_id, user_id): after})
    return wrong
