"""Why each server went where it did, or nowhere."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import explanations
from hostler.ledger.session import Reader, Transaction
from hostler.model.decisions import Explanation
from hostler.model.servers import Server

_SELECT = sa.select(explanations).where(among(explanations.c.subject))
_DELETE = explanations.delete().where(among(explanations.c.subject))


def store(tx: Transaction, by_subject: Mapping[str, Explanation], again: Collection[str]) -> None:
    """`again` names the subjects that may have an earlier explanation, which is replaced."""
    execute_for(tx, _DELETE, again)
    bulk.insert(tx, explanations, [{"subject": k, "explanation": v} for k, v in by_subject.items()])


def of_server(db: Reader, server: Server) -> Explanation | None:
    """None for a server that no scheduler has decided on."""
    found: dict[str, Explanation] = dict(rows_for(db, _SELECT, [server.id, server.reservation_id]))
    return found.get(server.id) or (found.get(server.reservation_id) if server.fault else None)
