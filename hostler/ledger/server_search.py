"""Finding servers, a page at a time.

Ids are ordered by age, so the usual order walks an index and stops when the page is full.
Statements are cached by their shape, since building one costs more than running it.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from hostler.ledger import move_search, zones
from hostler.ledger.schema import addresses, claims, hosts, seen_addresses, server_tags, servers
from hostler.ledger.servers import RECORDS
from hostler.ledger.session import Reader
from hostler.model import name_patterns
from hostler.model.move_stages import Stage
from hostler.model.name_patterns import Wildcard
from hostler.model.servers import Server, State, Task

# A zone of up to so many hosts is searched through their claims, and a larger one by server.
SMALL_ZONE = 100

Phase = tuple[State, Task | None, Stage]  # the stage matters only to the tasks of a move
Condition = sa.ColumnElement[bool]


class SortKey(NamedTuple):
    field: str  # of `Server`
    descending: bool


class Search(msgspec.Struct, frozen=True, kw_only=True):
    """A server must meet every condition that is not None."""

    project_id: str | None = None
    deleted: bool | None = False
    phases: frozenset[Phase] | None = None
    id: str | None = None
    user_id: str | None = None
    reservation_id: str | None = None
    name: str | None = None  # a whole name, or a pattern: see `name_patterns`
    hostname: str | None = None  # likewise
    ipv4: str | None = None  # a pattern for any of its addresses
    ipv6: str | None = None
    key_name: str | None = None
    locked: bool | None = None
    flavor_id: str | None = None
    image_id: str | None = None
    hosts: tuple[str, ...] | None = None
    zone: str | None = None
    default_zone: str = ""  # of the hosts that are in no other
    changed_since: float | None = None
    changed_before: float | None = None
    all_tags: tuple[str, ...] | None = None
    any_tag: tuple[str, ...] | None = None
    not_all_tags: tuple[str, ...] | None = None
    no_tag: tuple[str, ...] | None = None
    order: tuple[SortKey, ...] = ()  # ties go newest first
    after: Server | None = None
    limit: int


class _Shape(NamedTuple):
    """All that decides a statement's text."""

    glob: bool
    filters: tuple[str, ...]
    deleted: bool | None
    phases: frozenset[Phase] | None
    order: tuple[SortKey, ...]
    resumes: bool


def find(db: Reader, search: Search) -> list[Server]:
    return RECORDS.values(_run(db, search, brief=False))


def find_names(db: Reader, search: Search) -> list[tuple[str, str]]:
    """Only each server's id and name, which is far cheaper."""
    return [(server_id, name) for server_id, name in _run(db, search, brief=True)]


def _run(db: Reader, search: Search, brief: bool) -> list[Any]:
    glob = db.connection.dialect.name == "sqlite"  # whose LIKE ignores letter case
    if search.zone is not None and search.hosts is None:
        inside = zones.hosts_in(db, search.zone, search.default_zone, most=SMALL_ZONE + 1)
        if len(inside) <= SMALL_ZONE:
            search = msgspec.structs.replace(search, zone=None, hosts=tuple(inside))
    given = {name: value for name in _FILTERS if (value := getattr(search, name)) is not None}
    order = _total_order(search.order)
    shape = _Shape(glob, tuple(given), search.deleted, search.phases, order, bool(search.after))
    parameters = _parameters(given, glob) | {
        "most": search.limit,
        "default_zone": search.default_zone,
    }
    if search.after:
        for field, _ in order:
            value = getattr(search.after, field)
            parameters[f"after_{field}"] = _FOR_NULL[field] if value is None else value
    return list(db.execute(_statement(brief, shape), parameters).all())


def _total_order(order: tuple[SortKey, ...]) -> tuple[SortKey, ...]:
    first_mentions: dict[str, SortKey] = {}
    for key in (*order, SortKey("id", descending=True)):
        first_mentions.setdefault(key.field, key)
        if key.field == "id":
            break
    return tuple(first_mentions.values())


def _parameters(given: Mapping[str, Any], glob: bool) -> dict[str, Any]:
    parameters = dict(given)
    for name, value in given.items():
        if name in _PATTERNS:
            parameters[f"{name}_pattern"] = _name_pattern(value, glob)
        elif name in _IN_SPEC:
            quoted = msgspec.json.encode(value).decode()
            parameters[name] = _spell((Wildcard.RUN, *_IN_SPEC[name], *quoted, Wildcard.RUN), glob)
        elif name in ("all_tags", "not_all_tags"):
            parameters[f"{name}_count"] = len(set(value))
    return parameters


@lru_cache(maxsize=256)
def _name_pattern(text: str, glob: bool) -> str:
    return _spell(name_patterns.parse(text), glob)


def _spell(pattern: name_patterns.Pattern, glob: bool) -> str:
    special = _GLOB if glob else _LIKE
    return "".join(special.get(piece) or str(piece) for piece in pattern)


@lru_cache(maxsize=512)
def _statement(brief: bool, shape: _Shape) -> sa.Executable:
    conditions = [_condition(name, shape.glob) for name in shape.filters]
    if shape.phases is not None:
        conditions.append(_in_phases(shape.phases))
    if shape.deleted is not None and not _suits_state_index(shape):
        conditions.append(servers.c.deleted == shape.deleted)
    if shape.resumes:
        conditions.append(_after(shape.order))
    order = [
        _sorted(key.field).desc() if key.descending else _sorted(key.field) for key in shape.order
    ]
    select = sa.select(servers.c.id, servers.c.name) if brief else RECORDS.select
    return select.where(*conditions).order_by(*order).limit(sa.bindparam("most", type_=sa.Integer))


def _suits_state_index(shape: _Shape) -> bool:
    """Whether to leave out a needless test of `deleted`, and so steer to the index on state.

    Across projects that index is not in the order of ids, and suits only states that are rare.
    """
    states = {state for state, _, _ in shape.phases or ()}
    if shape.deleted or len(states) != 1 or State.DELETED in states:
        return False
    return "project_id" in shape.filters or states <= {State.BUILDING, State.ERROR}


def _condition(name: str, glob: bool) -> Condition:
    if name in ("name", "hostname"):
        column = servers.c[name]
        return (column == sa.bindparam(name)) | _matches(column, f"{name}_pattern", glob)
    if name in ("ipv4", "ipv6"):
        return _has_address(name, glob)
    if name in _IN_SPEC:
        return _matches(sa.type_coerce(servers.c.spec, sa.Text), name, glob)
    return _PLAIN[name]


def _has_address(family: str, glob: bool) -> Condition:
    holders = []
    for table in (addresses, seen_addresses):
        ipv6 = table.c.address.contains(":")
        matches = _matches(table.c.address, f"{family}_pattern", glob)
        holders.append(
            sa.select(table.c.server_id).where(matches, ipv6 if family == "ipv6" else ~ipv6)
        )
    return servers.c.id.in_(sa.union_all(*holders))


def _matches(text: sa.ColumnElement[str], parameter: str, glob: bool) -> Condition:
    pattern = sa.bindparam(parameter, type_=sa.Text)
    return text.bool_op("GLOB")(pattern) if glob else text.like(pattern, escape="!")


def _in_phases(phases: frozenset[Phase]) -> Condition:
    options = []
    for state in State:
        tasks: dict[tuple[Stage, ...], list[Task | None]] = {}
        for task in (None, *Task):
            if stages := tuple(stage for stage in Stage if (state, task, stage) in phases):
                tasks.setdefault(stages, []).append(task)
        if len(tasks.get(tuple(Stage), ())) > len(Task):
            options.append(servers.c.state == state)
        elif tasks:
            options.append((servers.c.state == state) & sa.or_(*starmap(_doing, tasks.items())))
    return sa.or_(sa.false(), *options)


def _doing(stages: tuple[Stage, ...], tasks: list[Task | None]) -> Condition:
    has_task = sa.or_(*(servers.c.task == task for task in tasks))
    if len(stages) == len(Stage):
        return has_task
    return has_task & servers.c.id.in_(move_search.servers_at(stages))


def _sorted(field: str) -> sa.ColumnElement[Any]:
    column = servers.c[field]
    if field not in _FOR_NULL:
        return column
    return sa.func.coalesce(column, _FOR_NULL[field])


def _after(order: tuple[SortKey, ...]) -> Condition:
    (field, descending), rest = order[0], order[1:]
    value, marker = _sorted(field), sa.bindparam(f"after_{field}", type_=servers.c[field].type)
    beyond = value < marker if descending else value > marker
    return beyond | ((value == marker) & _after(rest)) if rest else beyond


def _tags_among(parameter: str) -> sa.ScalarSelect[int]:
    listed = server_tags.c.tag.in_(sa.bindparam(parameter, expanding=True))
    count = sa.select(sa.func.count()).where(server_tags.c.server_id == servers.c.id, listed)
    return count.scalar_subquery()


_GLOB: dict[str | Wildcard, str] = {
    Wildcard.ONE: "?",
    Wildcard.RUN: "*",
    **{char: f"[{char}]" for char in "?*["},
}
_LIKE: dict[str | Wildcard, str] = {
    Wildcard.ONE: "_",
    Wildcard.RUN: "%",
    **{char: f"!{char}" for char in "_%!"},
}
# The databases disagree on where NULL sorts, so it sorts as these.
_FOR_NULL = {
    **dict.fromkeys(("task", "key_name", "host", "locked_by"), ""),
    **dict.fromkeys(("launched_at", "deleted_at"), 0.0),
}
# What precedes an id in a packed spec. No text of a user's can look so: JSON escapes its quotes.
_IN_SPEC = {"flavor_id": '{"flavor":{"id":', "image_id": '"image":{"id":'}
_HOSTS: sa.BindParameter[str] = sa.bindparam("hosts", expanding=True)
_RESERVED = servers.alias("reserved")
_PLAIN: dict[str, Condition] = {
    **{name: servers.c[name] == sa.bindparam(name) for name in ("project_id", "id", "user_id")},
    "key_name": servers.c.key_name == sa.bindparam("key_name"),
    "locked": servers.c.locked_by.is_not(None).self_group()
    == sa.bindparam("locked", type_=sa.Boolean),
    # Asked plainly, SQLite would walk the whole project to spare itself a sort.
    "reservation_id": servers.c.id.in_(
        sa.select(_RESERVED.c.id).where(
            _RESERVED.c.reservation_id == sa.bindparam("reservation_id")
        )
    ),
    # The claims have the index, but a server that moves has one on each end.
    "hosts": servers.c.id.in_(sa.select(claims.c.server_id).where(claims.c.host.in_(_HOSTS)))
    & servers.c.host.in_(_HOSTS),
    "zone": sa.select(sa.func.coalesce(hosts.c.zone, sa.bindparam("default_zone")))
    .where(hosts.c.name == servers.c.host)
    .scalar_subquery()
    == sa.bindparam("zone"),
    "changed_since": servers.c.updated_at >= sa.bindparam("changed_since"),
    "changed_before": servers.c.updated_at <= sa.bindparam("changed_before"),
    "all_tags": _tags_among("all_tags") == sa.bindparam("all_tags_count"),
    "not_all_tags": _tags_among("not_all_tags") < sa.bindparam("not_all_tags_count"),
    "any_tag": _tags_among("any_tag") > 0,
    "no_tag": _tags_among("no_tag") == 0,
}
_PATTERNS = ("name", "hostname", "ipv4", "ipv6")
_FILTERS = (*_PLAIN, *_IN_SPEC, *_PATTERNS)
