"""Finding servers, a page at a time.

Ids are ordered by age, so the usual order walks an index and stops when the page is full.
Statements are cached by their shape, since building one costs more than running it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice, starmap
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from hostler.ledger import hosts as host_rows
from hostler.ledger import moves, records
from hostler.ledger.records import among, rows_for, unindexed
from hostler.ledger.schema import claims, hosts, seen_addresses, server_tags, servers
from hostler.ledger.schema.networking import floating_ips, ports
from hostler.ledger.servers import RECORDS, load
from hostler.ledger.session import Condition, Reader, Row
from hostler.model.guests import PAUSES
from hostler.model.moves import MoveStage
from hostler.model.networking.addresses import bare
from hostler.model.searches import Phase, ServerSearch, SortKey
from hostler.model.servers import LIVE_STATES, Server, State, Task
from hostler.model.text import patterns
from hostler.model.text.patterns import Wildcard
from hostler.runtime import timeslice

# A zone of up to so many hosts is searched through their claims, and a larger one by server.
SMALL_ZONE = 100
SERVERS_AT_ONCE = 100
_MOST_ROWS_AT_ONCE = 20_000

_Test = Callable[[str], bool]


class _Shape(NamedTuple):
    """All that decides a statement's text."""

    glob: bool
    filters: tuple[str, ...]
    matched: tuple[str, ...]  # the fields of patterns
    outlined: tuple[str, ...]  # those of them that the database can narrow
    deleted: bool | None
    phases: frozenset[Phase] | None
    order: tuple[SortKey, ...]


def find(db: Reader, search: ServerSearch) -> Iterator[Server]:
    """They are loaded only as they are taken."""
    shape, parameters = _prepare(db, search)
    ids = (row[0] for row in _matches(db, search, shape, parameters))
    while some := list(islice(ids, max(1, min(SERVERS_AT_ONCE, search.expected)))):
        still = _loading(shape.deleted, shape.phases)  # one may have moved on since it was found
        loaded = {server.id: server for server in load(db, rows_for(db, still, some))}
        yield from (loaded[server_id] for server_id in some if server_id in loaded)


def find_names(db: Reader, search: ServerSearch) -> Iterator[tuple[str, str]]:
    """Only each server's id and name, which is far cheaper."""
    return ((row[0], row[1]) for row in _matches(db, search, *_prepare(db, search)))


def _prepare(db: Reader, search: ServerSearch) -> tuple[_Shape, dict[str, Any]]:
    glob = db.connection.dialect.name == "sqlite"  # whose LIKE ignores letter case
    if search.zone is not None and search.hosts is None:
        inside = host_rows.in_zone(db, search.zone, search.default_zone, most=SMALL_ZONE + 1)
        if len(inside) <= SMALL_ZONE:
            search = msgspec.structs.replace(search, zone=None, hosts=tuple(inside))
    given = {name: value for name in _FILTERS if (value := getattr(search, name)) is not None}
    parameters = _parameters(given, glob) | {"default_zone": search.default_zone}
    outlined = []
    for field, text in search.patterns:
        if outline := patterns.outline(text.lower() if field in _FAMILIES else text):
            outlined.append(field)
            parameters |= {f"{field}_whole": text, f"{field}_like": _spell(outline, glob)}
            parameters[f"{field}_within"] = _spell((Wildcard.RUN, *outline, Wildcard.RUN), glob)
    matched, order = tuple(field for field, _ in search.patterns), _total_order(search.order)
    shape = _Shape(
        glob, tuple(given), matched, tuple(outlined), search.deleted, search.phases, order
    )
    return shape, parameters


def _matches(
    db: Reader, search: ServerSearch, shape: _Shape, parameters: dict[str, Any]
) -> Iterator[Row]:
    """Each row has an id, a name, a value for each pattern, and one for each key of the order."""
    tests = [(field, _test(field, text)) for field, text in search.patterns]
    place: Sequence[Any] | None = None
    if search.after:
        values = ((field, getattr(search.after, field)) for field, _ in shape.order)
        place = [_FOR_NULL[field] if value is None else value for field, value in values]
    most = max(1, search.expected)
    while True:
        marker = {f"after_{number}": value for number, value in enumerate(place or ())}
        statement = _statement(shape, resumes=place is not None)
        rows = db.execute(statement, parameters | marker | {"most": most}).all()
        yield from _passing(db, rows, tests) if tests else rows
        if len(rows) < most:
            return
        place, most = rows[-1][-len(shape.order) :], min(8 * most, _MOST_ROWS_AT_ONCE)


def _test(field: str, text: str) -> _Test:
    matches = patterns.matcher(text, ignore_case=field in _FAMILIES)
    return lambda value: value == text or matches(value)


def _passing(db: Reader, rows: Sequence[Row], tests: list[tuple[str, _Test]]) -> Iterator[Row]:
    """Patterns are matched here, since each database has a dialect of its own, or none."""
    for start in range(0, len(rows), SERVERS_AT_ONCE):
        some = list(rows[start : start + SERVERS_AT_ONCE])
        for column, (field, test) in enumerate(tests, 2):
            texts = _addresses(db, some, field) if field in _FAMILIES else _texts(some, column)
            passed = set()
            for server_id, text in texts:
                if test(text):
                    passed.add(server_id)
                timeslice.pause()
            some = [row for row in some if row[0] in passed]
        yield from some


def _texts(rows: list[Row], column: int) -> list[tuple[str, str]]:
    return [(row[0], row[column]) for row in rows if row[column] is not None]


def _addresses(db: Reader, rows: list[Row], family: str) -> list[tuple[str, str]]:
    ids = [row[0] for row in rows]
    found = [pair for query in (_SEEN, _FLOATING) for pair in rows_for(db, query, ids)]
    for id_, nics in rows_for(db, _NICS, ids):
        found += ((id_, bare(address)) for nic in nics for address in nic.addresses)
    return [(id_, address) for id_, address in found if (":" in address) == (family == "ipv6")]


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
        if name in _IN_SPEC:
            quoted = msgspec.json.encode(value).decode()
            parameters[name] = _spell((Wildcard.RUN, *_IN_SPEC[name], *quoted, Wildcard.RUN), glob)
        elif name in ("all_tags", "not_all_tags"):
            parameters[f"{name}_count"] = len(set(value))
    return parameters


def _spell(outline: Sequence[str | Wildcard], glob: bool) -> str:
    special = _GLOB if glob else _LIKE
    return "".join(special.get(piece) or str(piece) for piece in outline)


@lru_cache(maxsize=512)
def _statement(shape: _Shape, resumes: bool) -> sa.Executable:
    conditions = [_condition(name, shape.glob) for name in shape.filters]
    conditions += [_fits_outline(field, shape.glob) for field in shape.outlined]
    if shape.phases is not None:
        conditions.append(_in_phases(shape.phases))
    if shape.deleted is not None and not _suits_state_index(shape):
        conditions.append(servers.c.deleted == shape.deleted)
    terms = [(_sorted(field), descending) for field, descending in shape.order]
    if resumes:
        kinds = (_sorted_type(field) for field, _ in shape.order)
        marker = [sa.bindparam(f"after_{n}", type_=kind) for n, kind in enumerate(kinds)]
        conditions.append(records.after(terms, marker))
    values = [_PATTERN_FIELDS.get(field, servers.c.id) for field in shape.matched]
    values += [value for value, _ in terms]
    labelled = (value.label(f"value_{number}") for number, value in enumerate(values))
    select = sa.select(servers.c.id, servers.c.name, *labelled).where(*conditions)
    return select.order_by(*records.order_by(terms)).limit(sa.bindparam("most", type_=sa.Integer))


@lru_cache(maxsize=256)
def _loading(deleted: bool | None, phases: frozenset[Phase] | None) -> sa.Executable:
    """It asks in such a way that only the index of ids can serve."""
    still = [] if phases is None else [_in_phases(phases)]
    if deleted is not None:
        still.append(servers.c.deleted == deleted)
    holds = unindexed(sa.and_(sa.true(), *still))
    return RECORDS.select.where(among(servers.c.id), holds)


def _suits_state_index(shape: _Shape) -> bool:
    """Whether to leave out a needless test of `deleted`, and so steer to the index on state.

    Across projects that index is not in the order of ids, and suits only states that are rare.
    """
    states = {state for state, _, _ in shape.phases or ()}
    if shape.deleted or len(states) != 1 or State.DELETED in states:
        return False
    return "project_id" in shape.filters or states <= {State.BUILDING, State.ERROR}


def _condition(name: str, glob: bool) -> Condition:
    if name in _IN_SPEC:
        return _like(sa.type_coerce(servers.c.spec, sa.Text), name, glob)
    return _PLAIN[name]


def _fits_outline(field: str, glob: bool) -> Condition:
    if field not in _FAMILIES:
        value = _PATTERN_FIELDS[field]
        return (value == sa.bindparam(f"{field}_whole")) | _like(value, f"{field}_like", glob)
    like = f"{field}_like"
    holders = sa.union_all(
        sa.select(seen_addresses.c.server_id).where(_like(seen_addresses.c.address, like, glob)),
        sa.select(ports.c.server_id)
        .join(floating_ips, floating_ips.c.port_id == ports.c.id)
        .where(_like(floating_ips.c.floating_ip_address, like, glob)),
    )
    nics = sa.type_coerce(servers.c.nics, sa.Text)
    return _like(nics, f"{field}_within", glob) | servers.c.id.in_(holders)


def _like(text: sa.ColumnElement[str], parameter: str, glob: bool) -> Condition:
    pattern = sa.bindparam(parameter, type_=sa.Text)
    return text.bool_op("GLOB")(pattern) if glob else text.like(pattern, escape="!")


def _in_phases(phases: frozenset[Phase]) -> Condition:
    options = []
    for state in State:
        tasks: dict[tuple[MoveStage, ...], list[Task | None]] = {}
        for task in (None, *Task):
            if stages := tuple(stage for stage in MoveStage if (state, task, stage) in phases):
                tasks.setdefault(stages, []).append(task)
        if len(tasks.get(tuple(MoveStage), ())) > len(Task):
            options.append(servers.c.state == state)
        elif tasks:
            options.append((servers.c.state == state) & sa.or_(*starmap(_doing, tasks.items())))
    return sa.or_(sa.false(), *options)


def _doing(stages: tuple[MoveStage, ...], tasks: list[Task | None]) -> Condition:
    has_task = sa.or_(*(servers.c.task == task for task in tasks))
    if len(stages) == len(MoveStage):
        return has_task
    return has_task & servers.c.id.in_(moves.servers_at(stages))


def _sorted(field: str) -> sa.ColumnElement[Any]:
    column = servers.c[field]
    if field not in _FOR_NULL:
        return column
    return sa.func.coalesce(column, _FOR_NULL[field], type_=_sorted_type(field))


def _sorted_type(field: str) -> sa.types.TypeEngine[Any]:
    return sa.Text() if _FOR_NULL.get(field) == "" else servers.c[field].type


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
_ZONE = (
    sa.select(sa.func.coalesce(hosts.c.zone, sa.bindparam("default_zone")))
    .where(hosts.c.name == servers.c.host)
    .scalar_subquery()
)
_IDLE_STATUS = sa.case(
    (sa.exists().where(hosts.c.name == servers.c.host, hosts.c.forced_down), "UNKNOWN"),
    (servers.c.task.is_(None) & servers.c.power.in_(sorted(PAUSES)), "PAUSED"),
    else_=sa.func.upper(servers.c.state),
)
_PLAIN: dict[str, Condition] = {
    **{name: servers.c[name] == sa.bindparam(name) for name in ("project_id", "id", "user_id")},
    **{name: servers.c[name] == sa.bindparam(name) for name in ("name", "hostname", "key_name")},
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
    "zone": sa.bindparam("zone") == _ZONE,
    "idle_statuses": servers.c.state.not_in(sorted(LIVE_STATES))
    | host_rows.IS_LEAVING
    | _IDLE_STATUS.in_(sa.bindparam("idle_statuses", expanding=True)),
    "changed_since": servers.c.updated_at >= sa.bindparam("changed_since"),
    "changed_before": servers.c.updated_at <= sa.bindparam("changed_before"),
    "all_tags": _tags_among("all_tags") == sa.bindparam("all_tags_count"),
    "not_all_tags": _tags_among("not_all_tags") < sa.bindparam("not_all_tags_count"),
    "any_tag": _tags_among("any_tag") > 0,
    "no_tag": _tags_among("no_tag") == 0,
}
_FILTERS = (*_PLAIN, *_IN_SPEC)
_PATTERN_FIELDS: dict[str, sa.ColumnElement[str]] = {
    **{
        name: servers.c[name] for name in ("name", "hostname", "key_name", "reservation_id", "host")
    },
    "zone": _ZONE,
}
_FAMILIES = ("ipv4", "ipv6")
_NICS = sa.select(servers.c.id, servers.c.nics).where(among(servers.c.id), servers.c.holds_quota)
_SEEN = sa.select(*seen_addresses.c["server_id", "address"]).where(
    among(seen_addresses.c.server_id)
)
_FLOATING = (
    sa.select(ports.c.server_id, floating_ips.c.floating_ip_address)
    .join(floating_ips, floating_ips.c.port_id == ports.c.id)
    .where(among(ports.c.server_id))
)
