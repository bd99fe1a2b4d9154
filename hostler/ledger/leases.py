"""Leases: their rows, and their servers."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger import claims as claim_rows
from hostler.ledger import servers as server_rows
from hostler.ledger.engine import bulk
from hostler.ledger.records import Records, among, given, grouped, rows_for
from hostler.ledger.schema import claims, leases, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.allocations import Claim
from hostler.model.leases import CLOSED, IN_LINE, Lease, LeaseState
from hostler.model.servers import Server, Spec, State

RECORDS = Records(leases, Lease)

_PROGRESS = ("id", "count", *Lease.__struct_fields__[Lease.__struct_fields__.index("state") :])
_SERVERS = server_rows.RECORDS.select.where(among(servers.c.reservation_id))
_CURRENT = RECORDS.select.where(
    sa.or_(leases.c.closed_at.is_(None), leases.c.closed_at >= sa.bindparam("since"))
)
_BY_STATE = (
    sa.select(leases.c.state, sa.func.count())
    .where(leases.c.state.in_(sorted(set(LeaseState) - CLOSED)))
    .group_by(leases.c.state)
)
_WAITING = sorted({LeaseState.PENDING, LeaseState.RESERVED, *IN_LINE})
_ANY_WAITING = sa.select(leases.c.id).where(leases.c.state.in_(_WAITING)).limit(1)
_ANY_EVICTION = (
    sa.select(leases.c.id)
    .where(leases.c.state == LeaseState.RUNNING, leases.c.eviction.is_not(None))
    .limit(1)
)
_DUE = (
    RECORDS.select.where(leases.c.due_at <= sa.bindparam("now"), leases.c.state.not_in(_WAITING))
    .order_by(leases.c.due_at, leases.c.id)
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_NEXT_DUE = sa.select(sa.func.min(leases.c.due_at))
_CLAIMS = (
    sa.select(servers.c.lease_id, *claims.c[claim_rows.COLUMNS])
    .select_from(claim_rows.WITH_SERVERS)
    .where(among(servers.c.reservation_id))
)
_SPECS = sa.select(*servers.c["lease_id", "id", "spec"]).where(
    among(servers.c.reservation_id), servers.c.deleted_at.is_(None)
)

get_many = RECORDS.get_many


def add(tx: Transaction, new: Collection[Lease]) -> None:
    RECORDS.insert(tx, new)
    tx.touch_leases(lease.id for lease in new)


def current(db: Reader, closed_since: float) -> list[Lease]:
    """Those that are open, or closed so lately that their guests may still be going."""
    return RECORDS.find(db, _CURRENT, since=closed_since)


def count_open(db: Reader, project_id: str | None = None) -> int:
    return db.count(leases, closed_at=None, **given(project_id=project_id))


def open_by_state(db: Reader) -> dict[LeaseState, int]:
    return dict(db.execute(_BY_STATE).all())


def any_for_a_scheduler(db: Reader) -> bool:
    """Whether any lease has yet to start, or is to be preempted."""
    return any(db.execute(query).first() for query in (_ANY_WAITING, _ANY_EVICTION))


def next_due(db: Reader) -> float | None:
    return db.scalar(_NEXT_DUE)


def due_for_a_conductor(db: Reader, now: float, most: int) -> list[Lease]:
    """The rest of those that are due have yet to start, which is for a scheduler to see to."""
    return RECORDS.find(db, _DUE, now=now, most=most)


def make_due_if_vacating(tx: Transaction, ids: Collection[str]) -> None:
    """Such a lease waits for its busy servers with no time set, until one of them changes."""
    if ids:
        vacating = leases.c.id.in_(sorted(ids)) & (leases.c.state == LeaseState.VACATING)
        tx.update(leases, vacating, due_at=tx.now)
        tx.touch_leases(ids)


def leave_group(tx: Transaction, group_id: str) -> None:
    members = leases.c.closed_at.is_(None) & (leases.c.group_id == group_id)
    if ids := tx.scalars(sa.select(leases.c.id).where(members)):
        tx.update(leases, members, group_id=None)
        tx.touch_leases(ids)


def save_progress(tx: Transaction, changed: Collection[Lease]) -> None:
    rows = [{name: getattr(lease, name) for name in _PROGRESS} for lease in changed]
    bulk.update(tx, leases, "id", rows)
    tx.touch_leases(lease.id for lease in changed)


def save_spec(tx: Transaction, lease_id: str, spec: Spec) -> None:
    tx.update(leases, leases.c.id == lease_id, spec=spec)
    tx.touch_leases([lease_id])


def resized_servers(db: Reader, some: Collection[Lease]) -> dict[str, dict[str, Spec]]:
    """By lease and then by server, the specs of those that have another flavor than their lease."""
    flavors = {lease.id: lease.spec.flavor for lease in some}
    found: defaultdict[str, dict[str, Spec]] = defaultdict(dict)
    for lease_id, id_, spec in rows_for(db, _SPECS, [lease.reservation_id for lease in some]):
        if spec.flavor != flavors.get(lease_id, spec.flavor):
            found[lease_id][id_] = spec
    return dict(found)


def servers_of(db: Reader, some: Collection[Lease]) -> dict[str, list[Server]]:
    """By lease, those that are not deleted, in the order of their launch."""
    found: dict[str, list[Server]] = {lease.id: [] for lease in some}
    rows = rows_for(db, _SERVERS, [lease.reservation_id for lease in some])
    for server in sorted(server_rows.load(db, rows), key=lambda s: s.launch_index):
        if server.state is not State.DELETED and server.lease_id in found:
            found[server.lease_id].append(server)
    return found


def claims_by_lease(db: Reader, reservation_ids: Collection[str]) -> dict[str, list[Claim]]:
    rows = rows_for(db, _CLAIMS, reservation_ids)
    return defaultdict(list, grouped((id_, claim_rows.from_row(*claim)) for id_, *claim in rows))


def page(
    db: Reader,
    project_id: str | None,
    closed_too: bool,
    after: str | None,
    most: int,
    user_id: str | None = None,
) -> list[Lease]:
    """Oldest first, which is the order of their ids. The lease `after` need no longer exist."""
    is_open = [] if closed_too else [leases.c.closed_at.is_(None)]
    owner = given(project_id=project_id, user_id=user_id)
    return RECORDS.page(db, *is_open, after=after, most=most, **owner)
