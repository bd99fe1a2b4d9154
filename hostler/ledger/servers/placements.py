"""What a scheduler reads for a batch, beside the hosts, and how it explained each decision."""

from collections import Counter
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for, unindexed
from hostler.ledger.schema import HAS_TASK, bookings, claims, explanations, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.decisions import Explanation
from hostler.model.servers import BOOTABLE_STATES, Server, Task, Waiting

_asked = servers.alias("asked")
_RESERVATIONS = sa.select(_asked.c.reservation_id).where(among(_asked.c.id))
_UNDECIDED = sa.select(*servers.c[*Waiting.__struct_fields__]).where(
    servers.c.task == Task.SCHEDULING
)
_WAITING = _UNDECIDED.where(servers.c.reservation_id.in_(_RESERVATIONS))
# Given a join, PostgreSQL expects few servers to be waiting, and reads the whole table for them.
_WAITING_ON_POSTGRESQL = _UNDECIDED.where(
    servers.c.reservation_id == sa.any_(sa.func.array(_RESERVATIONS.scalar_subquery()))
)
_MEMBERS = (
    sa.select(servers.c.group_id, claims.c.host, sa.func.count())
    .join_from(servers, claims, claims.c.server_id == servers.c.id)
    .where(among(servers.c.group_id))
    .group_by(servers.c.group_id, claims.c.host)
)
_BOOKED_MEMBERS = (
    sa.select(servers.c.group_id, bookings.c.host, sa.func.count())
    .join_from(servers, bookings, bookings.c.server_id == servers.c.id)
    .where(among(servers.c.group_id), servers.c.host.is_(None))
    .group_by(servers.c.group_id, bookings.c.host)
)
# Not as a condition on `state` alone, which would tempt SQLite to walk that index.
_BUILT_MEMBERS = _MEMBERS.where(unindexed(servers.c.state.in_(sorted(BOOTABLE_STATES))))

_BUILDS = (
    sa.select(servers.c.host, sa.func.count())
    .where(HAS_TASK, servers.c.task == Task.SPAWNING)
    .group_by(servers.c.host)
)
_RESIDENTS = (
    sa.select(claims.c.host, servers.c.spec)
    .join_from(claims, servers, claims.c.server_id == servers.c.id)
    .where(among(claims.c.host))
)

_EXPLANATIONS = sa.select(explanations).where(among(explanations.c.subject))
_DELETE_EXPLANATIONS = explanations.delete().where(among(explanations.c.subject))


def waiting(db: Reader, server_ids: Collection[str]) -> list[Waiting]:
    """All servers that await a decision in the reservations of these servers."""
    query = _WAITING_ON_POSTGRESQL if db.connection.dialect.name == "postgresql" else _WAITING
    found = (Waiting(*row) for row in rows_for(db, query, server_ids))
    return list({server.id: server for server in found}.values())


def builds_by_host(db: Reader) -> dict[str, int]:
    return dict(db.execute(_BUILDS).all())


def image_properties_by_host(
    db: Reader, host_names: Collection[str]
) -> dict[str, Counter[tuple[str, str]]]:
    """For each of these hosts, how many of its claims are for an image with each property."""
    found: dict[str, Counter[tuple[str, str]]] = {name: Counter() for name in host_names}
    for host, spec in rows_for(db, _RESIDENTS, found):
        found[host].update(spec.image.properties.items())
    return found


def members_by_host(
    db: Reader, group_ids: Collection[str], built_only: bool
) -> dict[str, Counter[str]]:
    """For each group, how many of its members hold a claim or a booking on each host."""
    found: dict[str, Counter[str]] = {group_id: Counter() for group_id in group_ids}
    for query in (_BUILT_MEMBERS,) if built_only else (_MEMBERS, _BOOKED_MEMBERS):
        for group_id, host, count in rows_for(db, query, found):
            found[group_id][host] += count
    return found


def store_explanations(
    tx: Transaction, by_subject: Mapping[str, Explanation], again: Collection[str]
) -> None:
    """`again` names the subjects that may have an earlier explanation, which is replaced."""
    execute_for(tx, _DELETE_EXPLANATIONS, again)
    bulk.insert(tx, explanations, [{"subject": k, "explanation": v} for k, v in by_subject.items()])


def explanation_of(db: Reader, server: Server) -> Explanation | None:
    """None for a server that no scheduler has decided on."""
    found: dict[str, Explanation] = dict(
        rows_for(db, _EXPLANATIONS, [server.id, server.reservation_id])
    )
    return found.get(server.id) or (found.get(server.reservation_id) if server.fault else None)
