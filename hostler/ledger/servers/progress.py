"""When hosts last said that their servers' long tasks had advanced."""

from collections.abc import Collection

from hostler.ledger import schema, servers
from hostler.ledger.engine.rows import among, execute_for
from hostler.ledger.session import Transaction
from hostler.model.guests import Progress

_ADVANCED = schema.servers.update().where(among(schema.servers.c.id))


def record(tx: Transaction, reports: Collection[Progress]) -> None:
    """One counts only for the command that its server awaits, from the host that has it."""
    found = servers.get_many(tx, {report.server_id for report in reports}).values()
    awaited = {Progress(s.addressee or "", s.id, s.generation) for s in found if s.task}
    ids = [report.server_id for report in awaited.intersection(reports)]
    execute_for(tx, _ADVANCED.values(progressed_at=tx.now), ids)
