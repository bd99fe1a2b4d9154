"""Guests whose claims ended without their host's word, and the commands that remove them."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import hosts, leftovers, servers
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.guests import Operation, ServerCommand, ServerResult
from hostler.model.tasks import ResultStatus

_ON_HOSTS = sa.select(leftovers).where(among(leftovers.c.host))
_ON_HEARD_HOSTS = (
    sa.select(leftovers)
    .join(hosts, hosts.c.name == leftovers.c.host)
    .where(hosts.c.heard, ~hosts.c.cut_off)
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_DELETE = leftovers.delete().where(
    leftovers.c.host == sa.bindparam("on"), leftovers.c.server_id == sa.bindparam("server")
)


def add(tx: Transaction, commands: Iterable[ServerCommand]) -> None:
    rows = [
        {
            "host": command.host,
            "server_id": command.server_id,
            "generation": command.generation,
            "verb": command.operation,
            "request_id": command.request_id,
        }
        for command in commands
    ]
    tx.execute_many(_DELETE, [{"on": row["host"], "server": row["server_id"]} for row in rows])
    tx.execute_many(leftovers.insert(), rows)


def drop(tx: Transaction, commands: Iterable[ServerCommand]) -> None:
    tx.execute_many(_DELETE, [{"on": each.host, "server": each.server_id} for each in commands])


def heard_hosts(db: Reader) -> list[str]:
    """Those that have any."""
    has_one = sa.exists().where(leftovers.c.host == hosts.c.name)
    return list(db.execute(sa.select(hosts.c.name).where(hosts.c.heard, has_one)).scalars())


def on_hosts(db: Reader, names: Collection[str]) -> list[ServerCommand]:
    return _commands(rows_for(db, _ON_HOSTS, names))


def on_heard_hosts(db: Reader, most: int) -> list[ServerCommand]:
    return _commands(db.execute(_ON_HEARD_HOSTS, {"most": most}).all())


def settle(tx: Transaction, outcomes: Collection[ServerResult]) -> list[tuple[str, str]]:
    """Take the answers to these commands. Returns the guests that are gone, as (server, host)."""
    owed = {(c.server_id, c.host): c for c in on_hosts(tx, {o.host for o in outcomes})}
    gone = []
    for outcome in outcomes:
        key = (outcome.server_id, outcome.host)
        if (command := owed.get(key)) is None or command.generation != outcome.generation:
            continue
        this = (leftovers.c.server_id == outcome.server_id, leftovers.c.host == outcome.host)
        destroys = command.operation is Operation.DESTROY
        if outcome.power is None and (destroys or outcome.status is ResultStatus.DONE):
            tx.execute(leftovers.delete().where(*this))
            gone.append(key)
        elif destroys or _keep_ahead(tx, outcome.server_id, outcome.generation + 1):
            # The agent would answer the same generation from its record, and not try again.
            tx.execute(leftovers.update().where(*this).values(generation=outcome.generation + 1))
    return gone


def _keep_ahead(tx: Transaction, server_id: str, generation: int) -> bool:
    """The server may move back to that host, which would ignore an older generation.

    Raising it would disown a command that is out, so a server with a task is left for later.
    """
    this = servers.c.id == server_id
    behind = servers.update().where(this, servers.c.generation < generation)
    tx.execute(behind.where(servers.c.task.is_(None)).values(generation=generation))
    reached = tx.execute(sa.select(servers.c.generation).where(this)).scalar()
    return reached is None or reached >= generation


def _commands(rows: Iterable[Row]) -> list[ServerCommand]:
    return [
        ServerCommand(
            host=host,
            server_id=id_,
            generation=generation,
            operation=operation,
            request_id=request_id,
        )
        for host, id_, generation, operation, request_id in rows
    ]
