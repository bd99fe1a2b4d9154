"""Reports of what projects have held: a month's totals, and each server's part in any time."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from conductor.context import Context, snapshot
from hostler.ledger import identity, servers, usage
from hostler.ledger.session import Reader
from hostler.model.errors import unknown_marker
from hostler.model.servers import State
from hostler.model.usage import Holding, Period, Totals


class ProjectUsage(NamedTuple):
    id: str
    name: str | None  # unknown if it was deleted, or is Keystone's
    totals: Totals


class ServerUsage(NamedTuple):
    """One server's part in the time that was asked about."""

    last: Period
    started_at: float
    holdings: list[tuple[Holding, float]]  # each with its seconds; the last is the latest
    state: State = State.DELETED
    ended_at: float | None = None


class Page(NamedTuple):
    servers: list[ServerUsage]
    more: bool


def of_month(context: Context, month: str, project_id: str | None) -> list[ProjectUsage]:
    """None is every project."""
    _require(context, project_id)
    with snapshot(context) as db:
        found = usage.of_month(db, month, context.now, project_id)
        names = identity.project_names(db, found)
    return [ProjectUsage(id_, names.get(id_), found[id_]) for id_ in sorted(found)]


def of_servers(
    context: Context,
    project_id: str | None,
    start: float,
    end: float,
    marker: str | None,
    most: int,
) -> Page:
    """In the order of their projects' ids, and then of their own. None is every project."""
    _require(context, project_id)
    with snapshot(context) as db:
        after = "", ""
        if marker is not None:
            owner = usage.project_of(db, marker)
            if owner is None or project_id not in (None, owner):
                raise unknown_marker(marker)
            after = owner, marker
        found = list(islice(_walk(db, project_id, start, end, after), most + 1))
        ends = servers.ends_of(db, [each.last.server_id for each in found[:most]])
    page = [_with_end(each, ends.get(each.last.server_id)) for each in found[:most]]
    return Page(page, more=0 < most < len(found))


def _require(context: Context, project_id: str | None) -> None:
    if project_id is not None:
        context.require(context.rule, project_id)


def _walk(
    db: Reader, only: str | None, start: float, end: float, after: tuple[str, str]
) -> Iterator[ServerUsage]:
    for project_id, months in sorted(usage.projects(db, start, end, only).items()):
        if start < end and project_id >= after[0]:
            after_id = after[1] if project_id == after[0] else ""
            parts = usage.periods(db, project_id, months, start, end, after_id)
            for _, own in groupby(parts, key=lambda part: part[0].server_id):
                yield _summed(own)


def _summed(parts: Iterable[tuple[Period, float]]) -> ServerUsage:
    """A server that was preempted many times has many periods, and still only two holdings."""
    holdings: dict[object, tuple[Holding, float]] = {}
    first = None
    for period, seconds in parts:
        first = first or period
        key = period.holding.flavor, *period.holding.resources.items()
        _, earlier = holdings.pop(key, (None, 0.0))
        holdings[key] = period.holding, earlier + seconds
    assert first is not None
    return ServerUsage(period, first.started_at, list(holdings.values()))


def _with_end(server: ServerUsage, stored: tuple[State, float | None] | None) -> ServerUsage:
    state, ended_at = stored or (State.DELETED, server.last.ended_at)  # it has been purged
    return server._replace(state=state, ended_at=ended_at)
