"""Reading and counting servers, and storing all of them but their state."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger.engine import bulk
from hostler.ledger.records import Records, among, execute_for, grouped, rows_for, unindexed
from hostler.ledger.schema import HAS_TASK, claims, server_tags, servers, shared_metadata
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.guests import Power
from hostler.model.servers import Locker, Server, State
from hostler.model.tasks import Progress

_MOST_COPIED_CHARACTERS = 256 * 1024
_OF_CREATES = sa.select(shared_metadata).where(among(shared_metadata.c.reservation_id))


RECORDS = Records(servers, Server)

_UPDATE = servers.update().where(servers.c.id == sa.bindparam("server_id"))
_UPDATE_MANY = servers.update().where(among(servers.c.id))
_MARK_SENT = _UPDATE_MANY.values(task_sent_at=sa.bindparam("now"))
_MARK_RELEASED = _UPDATE_MANY.values(holds_quota=False, host=None)
_BY_ID = RECORDS.select.where(among(servers.c.id))
_ON_HOSTS = RECORDS.select.where(
    servers.c.id.in_(sa.select(claims.c.server_id).where(among(claims.c.host)))
)
_POWERS = (
    sa.select(servers.c.id, claims.c.host, servers.c.power)
    .join_from(claims, servers, claims.c.server_id == servers.c.id)
    .where(among(claims.c.host), servers.c.move.is_(None))
)
_AWAITED = sa.select(servers.c.id, servers.c.generation, servers.c.task).where(among(servers.c.id))
_ENDS = sa.select(servers.c.id, servers.c.state, servers.c.deleted_at).where(among(servers.c.id))
_STALLED = (
    RECORDS.select.where(servers.c.task_sent_at <= sa.bindparam("before"))
    .order_by(servers.c.task_sent_at)
    .limit(sa.bindparam("most", type_=sa.Integer))
)

# Not as a condition on `state` alone: that index would lead through every server that waits.
_TOTAL = sa.select(sa.func.count()).where(HAS_TASK, unindexed(servers.c.state == State.BUILDING))
# Given the bare column, SQLite would walk all servers in its order, to save a sort.
_PROJECT = sa.type_coerce(servers.c.project_id, sa.String).concat(sa.literal_column("''"))
_BY_PROJECT = _TOTAL.with_only_columns(_PROJECT, sa.func.count()).group_by(_PROJECT)
# An index answers these, so no row is read.
_IN_STATE = {
    state: sa.select(servers.c.project_id, sa.func.count())
    .where(servers.c.state == state, among(servers.c.project_id))
    .group_by(servers.c.project_id)
    for state in (State.BUILDING, State.ERROR)
}
_TAGS = sa.select(server_tags).where(among(server_tags.c.server_id))


def add(tx: Transaction, new: Iterable[Server]) -> None:
    RECORDS.insert(tx, _set_metadata_aside(tx, new), deleted=False)


def add_tags(tx: Transaction, tags: Iterable[tuple[str, str]]) -> None:
    """Takes pairs of a server's id and a tag."""
    bulk.insert(tx, server_tags, [{"server_id": id_, "tag": tag} for id_, tag in tags])


def load(db: Reader, rows: Iterable[Row]) -> list[Server]:
    """From the rows of `RECORDS.select`."""
    return _with_metadata(db, RECORDS.values(rows))


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Server]:
    """Deleted servers are among them."""
    return {server.id: server for server in load(db, rows_for(db, _BY_ID, ids))}


def on_hosts(db: Reader, hosts: Collection[str]) -> list[Server]:
    return load(db, rows_for(db, _ON_HOSTS, hosts))


def powers_on_hosts(db: Reader, hosts: Collection[str]) -> dict[tuple[str, str], Power | None]:
    """Keys are pairs of a server's id and a host. Servers that move are left out."""
    return {(server_id, host): power for server_id, host, power in rows_for(db, _POWERS, hosts)}


def awaited(db: Reader, ids: Collection[str]) -> set[tuple[str, int]]:
    """The id and the generation of each of these that has a task."""
    return {(id_, generation) for id_, generation, task in rows_for(db, _AWAITED, ids) if task}


def ends_of(db: Reader, ids: Collection[str]) -> dict[str, tuple[State, float | None]]:
    """By id, each one's state, and when it was deleted."""
    return {id_: (state, deleted_at) for id_, state, deleted_at in rows_for(db, _ENDS, ids)}


def stalled(db: Reader, before: float, most: int) -> list[Server]:
    """Servers with a task whose message was last sent no later than `before`."""
    return load(db, db.execute(_STALLED, {"before": before, "most": most}).all())


def save_rebuilds(tx: Transaction, changed: Collection[Server]) -> None:
    """Store the fields that say what a server's guest is made from."""
    rows = [
        {
            "server_id": s.id,
            "spec": s.spec,
            "rebuild": s.rebuild,
            "rescue": s.rescue,
            "extra_disk_mb": s.extra_disk_mb,
            "unrestored": s.unrestored,
        }
        for s in changed
    ]
    tx.execute_many(_UPDATE, rows)
    tx.touch_hosts(server.host for server in changed if server.host)  # a rule reads their images


def mark_released(tx: Transaction, ids: Collection[str]) -> None:
    execute_for(tx, _MARK_RELEASED, ids)


def mark_sent(tx: Transaction, ids: Collection[str]) -> None:
    execute_for(tx, _MARK_SENT, ids, now=tx.now)


def count_in_state(db: Reader, state: State, project_ids: Collection[str]) -> dict[str, int]:
    """By project, its servers that are BUILDING, with a task or none, or that are in ERROR."""
    return dict(rows_for(db, _IN_STATE[state], project_ids))


def count_building(db: Reader) -> int:
    return int(db.execute(_TOTAL).scalar_one())


def building_by_project(db: Reader) -> dict[str, int]:
    return dict(db.execute(_BY_PROJECT).all())


def record_progress(tx: Transaction, reports: Collection[Progress]) -> None:
    """One counts only for the command that its server awaits, from the host that has it."""
    found = get_many(tx, {report.resource_id for report in reports}).values()
    awaited = {Progress(s.addressee or "", s.id, s.generation) for s in found if s.task}
    restart_time_limits(tx, [report.resource_id for report in awaited.intersection(reports)])


def restart_time_limits(tx: Transaction, ids: Collection[str]) -> None:
    if ids:
        execute_for(tx, _UPDATE_MANY.values(progressed_at=tx.now), ids)


def save_labels(tx: Transaction, server: Server) -> None:
    """Store the server's name, host name and labels."""
    row = {"name": server.name, "hostname": server.hostname, "labels": server.labels}
    tx.execute(_UPDATE, row | {"server_id": server.id, "updated_at": tx.now})


def set_lock(tx: Transaction, server_id: str, by: Locker | None, reason: str | None) -> None:
    row = {"locked_by": by, "locked_reason": reason}
    tx.execute(_UPDATE, row | {"server_id": server_id, "updated_at": tx.now})


def tags_of(db: Reader, server_ids: Collection[str]) -> dict[str, list[str]]:
    return grouped(sorted(rows_for(db, _TAGS, server_ids)), server_ids)


def set_tags(tx: Transaction, server_id: str, tags: Iterable[str]) -> None:
    tx.delete(server_tags, server_id=server_id)
    add_tags(tx, [(server_id, tag) for tag in set(tags)])
    tx.execute(_UPDATE, {"server_id": server_id, "updated_at": tx.now})


def _set_metadata_aside(tx: Transaction, new: Iterable[Server]) -> list[Server]:
    """The servers as their rows are to hold them: large metadata of one create is stored once.

    A server whose labels change gets a copy of its own. It is purged with its last server.
    """
    rows = list(new)
    alike: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for position, server in enumerate(rows):
        if server.labels.metadata:
            alike[server.reservation_id, id(server.labels)].append(position)
    for (reservation_id, _), positions in alike.items():
        labels = rows[positions[0]].labels
        size = sum(len(key) + len(text) for key, text in labels.metadata.items())
        if (len(positions) - 1) * size > _MOST_COPIED_CHARACTERS:
            shared = {"reservation_id": reservation_id, "metadata": labels.metadata}
            bulk.insert(tx, shared_metadata, [shared])
            stub = replace(labels, metadata={}, shares_metadata=True)
            for position in positions:
                rows[position] = replace(rows[position], labels=stub)
    return rows


def _with_metadata(db: Reader, stored: list[Server]) -> list[Server]:
    if not (creates := {each.reservation_id for each in stored if each.labels.shares_metadata}):
        return stored
    found = dict(rows_for(db, _OF_CREATES, creates))

    def whole(server: Server) -> Server:
        metadata = found.get(server.reservation_id, {})  # it may just have been purged
        labels = replace(server.labels, metadata=metadata, shares_metadata=False)
        return replace(server, labels=labels)

    return [whole(each) if each.labels.shares_metadata else each for each in stored]
