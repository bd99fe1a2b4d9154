"""Usage over time. An open period is on its server's row, so a boot writes nothing here.

A period that closes gets a record in each month that it reaches into, and is added to its
project's totals for those months. A report therefore reads no month but those that it asks about.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import after, among, given, grouped, rows_for
from hostler.ledger.schema import quota_usage, servers
from hostler.ledger.schema import usage_records as records
from hostler.ledger.schema import usage_totals as totals
from hostler.ledger.session import Reader, Transaction
from hostler.model.usage import Period, Totals, bounds_of, month_of, months_of
from hostler.runtime import timeslice

# Of one project in one month, so that no loop of requests fills the ledger. Its totals go on.
MOST_RECORDS = 1_000_000
_ROWS_AT_ONCE = 250

_OPEN = sa.select(*servers.c["id", "project_id", "name", "holding", "holding_since"])
_OPEN_BY_ID = _OPEN.where(among(servers.c.id), servers.c.holding_since.is_not(None))
_BEGUN = sa.and_(
    servers.c.deleted == sa.false(),
    servers.c.holding.is_not(None),
    servers.c.holding_since < sa.bindparam("end"),
)
_OPEN_PAGE = (
    _OPEN.where(_BEGUN, servers.c.project_id == sa.bindparam("project"))
    .where(servers.c.id > sa.bindparam("server"))
    .order_by(servers.c.id)
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_RECORDS_PAGE = (
    sa.select(*records.c[*Period._fields])
    .where(records.c.month == sa.bindparam("month"))
    .where(records.c.project_id == sa.bindparam("project"))
    .where(records.c.started_at < sa.bindparam("end"), records.c.ended_at > sa.bindparam("start"))
    .where(
        after(
            [(records.c.server_id, False), (records.c.started_at, False)],
            [sa.bindparam("server"), sa.bindparam("since")],
        )
    )
    .order_by(records.c.server_id, records.c.started_at)
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_TOTALS_BY_KEY = sa.select(totals).where(
    totals.c.month.in_(sa.bindparam("months", expanding=True)), among(totals.c.project_id)
)
_SAVE_TOTALS = totals.update().where(
    totals.c.month == sa.bindparam("of_month"), totals.c.project_id == sa.bindparam("of_project")
)
_NEVER = 1e18


def close(tx: Transaction, server_ids: Collection[str]) -> None:
    """Record the periods that these servers' rows have open. The caller then rewrites the rows."""
    periods = [Period._make((*row, tx.now)) for row in rows_for(tx, _OPEN_BY_ID, server_ids)]
    record(tx, periods)


def record(tx: Transaction, periods: Collection[Period]) -> None:
    parts = grouped(
        ((month, period.project_id), (period, seconds))
        for period in periods
        for month, seconds in months_of(period)
    )
    if not parts:
        return
    keys = {"months": list({key[0] for key in parts}), "keys": list({key[1] for key in parts})}
    stored = {(row.month, row.project_id): row for row in tx.execute(_TOTALS_BY_KEY, keys)}
    rows: list[dict[str, Any]] = []
    new, changed = [], []
    for (month, project_id), some in parts.items():
        known = stored.get((month, project_id))
        seconds, count = (Totals(known.seconds), known.periods) if known else (Totals(), 0)
        for period, length in some:
            seconds.add(period.holding, length)
        kept = some[: max(0, MOST_RECORDS - count)]
        rows += (period._asdict() | {"month": month} for period, _ in kept)
        figures = {"seconds": dict(seconds), "periods": count + len(some)}
        if known:
            changed.append(figures | {"of_month": month, "of_project": project_id})
        else:
            new.append(figures | {"month": month, "project_id": project_id})
    bulk.insert(tx, records, rows)
    bulk.insert(tx, totals, new)
    tx.execute_many(_SAVE_TOTALS, changed)


# A period moves from one table to the other as it closes, so these need a snapshot.


def of_month(db: Reader, month: str, now: float, project_id: str | None) -> dict[str, Totals]:
    """By project, with what is still held counted until `now`. None is every project."""
    theirs, (start, end) = given(project_id=project_id), bounds_of(month)
    closed = sa.select(totals.c.project_id, totals.c.seconds).filter_by(month=month, **theirs)
    found = defaultdict(Totals, {key: Totals(seconds) for key, seconds in db.execute(closed)})
    if start < (end := min(end, now)):
        query = sa.select(*servers.c["project_id", "holding", "holding_since"]).filter_by(**theirs)
        for key, holding, since in timeslice.paced(db.execute(query.where(_BEGUN), {"end": end})):
            found[key].add(holding, end - max(since, start))
    return found


def projects(db: Reader, start: float, end: float, project_id: str | None) -> dict[str, list[str]]:
    """Those that may have held something in that time, each with the months of its records."""
    theirs = given(project_id=project_id)
    closed = sa.select(totals.c.project_id, totals.c.month).filter_by(**theirs)
    closed = closed.where(totals.c.month.between(month_of(start), month_of(end)))
    charged = sa.select(quota_usage.c.project_id).filter_by(resource="instances", **theirs)
    return grouped(db.execute(closed), db.scalars(charged.where(quota_usage.c.amount > 0)))


def periods(
    db: Reader, project_id: str, months: Sequence[str], start: float, end: float, after_id: str
) -> Iterator[tuple[Period, float]]:
    """Each with its seconds in that time, by their servers' ids. It reads as far as it is asked.

    A period comes once for each of its months. One that is open ends at `end`.
    """
    sources = [_closed(db, project_id, month, start, end, after_id) for month in months]
    sources.append(_open(db, project_id, start, end, after_id))
    by_server = attrgetter("server_id", "started_at")
    return heapq.merge(*sources, key=lambda part: by_server(part[0]))


def _closed(
    db: Reader, project_id: str, month: str, start: float, end: float, after_id: str
) -> Iterator[tuple[Period, float]]:
    first, last = bounds_of(month)
    start, end = max(start, first), min(end, last)
    asked = {
        "month": month,
        "project": project_id,
        "start": start,
        "end": end,
        "most": _ROWS_AT_ONCE,
    }
    reached = {"server": after_id, "since": _NEVER}
    while start < end:
        page = [Period._make(row) for row in db.execute(_RECORDS_PAGE, asked | reached)]
        yield from ((period, period.seconds_within(start, end)) for period in page)
        if len(page) < _ROWS_AT_ONCE:
            return
        reached = {"server": page[-1].server_id, "since": page[-1].started_at}
        timeslice.pause()


def _open(
    db: Reader, project_id: str, start: float, end: float, after_id: str
) -> Iterator[tuple[Period, float]]:
    asked = {"project": project_id, "end": end, "most": _ROWS_AT_ONCE}
    while True:
        rows = db.execute(_OPEN_PAGE, asked | {"server": after_id})
        page = [Period._make((*row, end)) for row in rows]
        yield from ((period, period.seconds_within(start, end)) for period in page)
        if len(page) < _ROWS_AT_ONCE:
            return
        after_id = page[-1].server_id


def project_of(db: Reader, server_id: str) -> str | None:
    """Even if the server has been purged."""
    for column in (servers.c.id, records.c.server_id):
        query = sa.select(column.table.c.project_id).where(column == server_id).limit(1)
        if project_id := db.scalar(query):
            return str(project_id)
    return None
