"""Hostler's rows in the northbound database: reading them, and writing differences."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from conductor.ovn import ovsdb
from conductor.ovn.ovsdb import Connection, Operation, OvnUnavailable, Refused, has_uuid, members
from conductor.ovn.rows import (
    ADDRESS_SET,
    COLUMNS,
    ID,
    KIND,
    LISTS,
    MARK,
    PROJECT,
    REFERENCES,
    Key,
    Parent,
    Row,
    uuid_of,
)
from hostler.model.errors import HostlerError
from hostler.runtime import timeslice

_PAGE = 100
_MARKED = ["external_ids", "includes", ["map", [MARK]]]
_FENCE_NAME = "hostler_writer"  # an empty address set, which says who may write
_FENCE = uuid_of(ADDRESS_SET, _FENCE_NAME)
_CLOUD, _WRITER = "hostler:cloud", "hostler:writer"  # in its external_ids
# The refusals that a transaction's own content earns. Any other says that the server is in trouble.
_OF_CONTENT = {"constraint violation", "referential integrity violation", "syntax error"}
_OF_CONTENT |= {"duplicate uuid", "domain error", "range error", "ovsdb error"}
_DECODER = msgspec.msgpack.Decoder(list[Row])


class Outdated(HostlerError):
    """Another conductor has become the writer, or the database is not as it was read."""


class Northbound:
    """One connection, and a copy of Hostler's rows that holds until `edited` is set."""

    def __init__(self, connection: Connection, cloud_ids: Sequence[str]) -> None:
        self._connection, self._cloud_ids = connection, cloud_ids
        self._held: dict[Key, bytes] = {}  # packed, which spares memory and the garbage collector
        self._token = ""
        self.edited = False
        self.writes = 0

    def last_writer(self) -> Any:
        """Raises if that was of another cloud, all of whose rows a full sync would delete."""
        named = ["name", "==", _FENCE_NAME]
        rows = self._connection.select(ADDRESS_SET, ["_uuid", "external_ids"], named)
        if not rows:
            return None
        if dict(rows[0]["external_ids"][1]).get(_CLOUD) not in (None, *self._cloud_ids):
            summary = "OVN's northbound database belongs to another cloud"
            advice = f"If that one is gone, run `ovn-nbctl destroy address_set {_FENCE_NAME}`."
            raise OvnUnavailable(f"{summary}. {advice}", summary=summary)
        return rows[0]["external_ids"] if rows[0]["_uuid"][1] == _FENCE else None

    def take_over(self, last_writer: Any, token: str) -> None:
        """From now on no transaction of an earlier writer can be made, however late it comes."""
        self._token = token
        row = {"name": _FENCE_NAME, "external_ids": self._fence_value()}
        if last_writer is None:
            operations = [{"op": "insert", "table": ADDRESS_SET, "uuid": _FENCE, "row": row}]
        else:
            update = {"op": "update", "table": ADDRESS_SET, "where": [has_uuid(_FENCE)], "row": row}
            operations = [_require_writer(last_writer), update]
        # A database that was loaded from a dump has the row under another UUID.
        copies = [["name", "==", _FENCE_NAME], ["_uuid", "!=", ["uuid", _FENCE]]]
        try:
            self._transact([{"op": "delete", "table": ADDRESS_SET, "where": copies}, *operations])
        except Refused as error:
            raise Outdated(str(error)) from None
        watched = {table: _columns_of(table) for table in COLUMNS}
        self._connection.monitor(watched, _MARKED)

    def load(self, between_pages: Callable[[], None] = lambda: None) -> None:
        self.edited = False
        parents: defaultdict[str, list[Parent]] = defaultdict(list)
        packed_pages = []
        for table in COLUMNS:
            for page in self._pages(table):
                found = [_decoded(table, each) for each in page]
                packed_pages.append(msgspec.msgpack.encode(found))
                for each, row in zip(page, found, strict=True):
                    for column in LISTS.get(table, ()):
                        parent = Parent(table, row.uuid, column)
                        for child in timeslice.paced(members(each[column]), 1000):
                            parents[child].append(parent)
                between_pages()
                timeslice.pause()
        self._held = {}
        for packed in packed_pages:
            for row in _DECODER.decode(packed):
                marks = row.columns["external_ids"]
                key = marks.get(KIND, ""), marks.get(ID, row.uuid)
                listed = row._replace(parents=tuple(sorted(parents.pop(row.uuid, ()))))
                self._keep(key, [*self.rows(key), listed])
            timeslice.pause()

    def keys(self) -> list[Key]:
        return list(self._held)

    def holds(self, key: Key) -> bool:
        return key in self._held

    def rows(self, key: Key) -> list[Row]:
        return _DECODER.decode(self._held[key]) if key in self._held else []

    def differs(self, key: Key, rows: list[Row]) -> bool:
        return self._held.get(key) != (_packed(rows) if rows else None)

    def write(self, wanted: Mapping[Key, list[Row]]) -> None:
        """In one transaction. With nothing to change, it shows that this is still the writer."""
        old = {row.uuid: row for key in wanted for row in self.rows(key)}
        new = {row.uuid: row for rows in wanted.values() for row in rows}
        self._transact([_require_writer(self._fence_value()), *_difference(old, new)])
        for key, rows in wanted.items():
            self._keep(key, rows)
        changed = {uuid for uuid in old.keys() | new.keys() if old.get(uuid) != new.get(uuid)}
        if any(_is_edit(update, changed) for update in self._connection.updates()):
            self.edited = True
        self.writes += bool(changed)

    def _keep(self, key: Key, rows: list[Row]) -> None:
        if rows:
            self._held[key] = _packed(rows)
        else:
            self._held.pop(key, None)

    def _pages(self, table: str) -> Iterator[list[dict[str, Any]]]:
        uuids = [row["_uuid"][1] for row in self._connection.select(table, ["_uuid"], _MARKED)]
        columns = ["_uuid", *_columns_of(table)]
        for start in range(0, len(uuids), _PAGE):
            page = uuids[start : start + _PAGE]
            queries = [ovsdb.select(table, columns, has_uuid(uuid), _MARKED) for uuid in page]
            yield [row for result in self._transact(queries) for row in result["rows"]]

    def _fence_value(self) -> Any:
        return ["map", [[_CLOUD, self._cloud_ids[0]], [_WRITER, self._token]]]

    def _transact(self, operations: list[Operation]) -> list[Any]:
        try:
            return self._connection.transact(operations)
        except Refused as error:
            if error.code == "timed out":  # which is how a `wait` fails
                raise Outdated("It was emptied or edited, or has another writer.") from None
            if error.code in _OF_CONTENT:
                raise
            summary = "OVN's northbound database takes no changes"
            raise OvnUnavailable(f"{summary}: {error}", summary=summary) from None


def project_of(rows: list[Row]) -> str:
    return str(rows[0].columns["external_ids"].get(PROJECT, "")) if rows else ""


def _columns_of(table: str) -> list[str]:
    return ["external_ids", *COLUMNS[table], *LISTS.get(table, ())]


def _packed(rows: list[Row]) -> bytes:
    return msgspec.msgpack.encode(sorted(rows, key=lambda row: row.uuid), order="deterministic")


def _decoded(table: str, sent: dict[str, Any]) -> Row:
    columns = {"external_ids": dict(sent["external_ids"][1])}
    for column, default in COLUMNS[table].items():
        value = sent[column]
        if isinstance(default, dict):
            value = dict(value[1])
        elif isinstance(default, list):
            value = sorted(members(value))
        if value != default:
            columns[column] = value
    return Row(table, sent["_uuid"][1], columns)


def _encoded(columns: Mapping[str, Any]) -> dict[str, Any]:
    encoded = dict(columns)
    for column, value in columns.items():
        if isinstance(value, dict):
            encoded[column] = ["map", list(value.items())]
        elif isinstance(value, list):
            encoded[column] = _references(value) if column in REFERENCES else ["set", value]
    return encoded


def _references(uuids: Iterable[str]) -> list[Any]:
    return ["set", [["uuid", uuid] for uuid in uuids]]


def _difference(old: Mapping[str, Row], new: Mapping[str, Row]) -> Iterator[Operation]:
    mutations: defaultdict[tuple[Parent, str], list[str]] = defaultdict(list)
    for uuid, row in {**old, **new}.items():
        before, after = old.get(uuid), new.get(uuid)
        target = {"table": row.table, "where": [has_uuid(uuid)]}
        if after is None:
            yield {"op": "delete", **target}
        elif before is None:
            yield {"op": "insert", "table": row.table, "uuid": uuid, "row": _encoded(row.columns)}
        elif before.columns != after.columns:
            yield {"op": "update", **target, "row": _encoded(COLUMNS[row.table] | after.columns)}
        was, will_be = set(before.parents if before else ()), set(after.parents if after else ())
        for parent in was ^ will_be:
            mutations[parent, "delete" if parent in was else "insert"].append(uuid)
    for (parent, mutator), uuids in mutations.items():
        if mutator == "insert":
            yield _require_row(parent)
        change = [parent.column, mutator, _references(uuids)]
        where = [has_uuid(parent.uuid)]
        yield {"op": "mutate", "table": parent.table, "where": where, "mutations": [change]}


def _require_writer(external_ids: Any) -> Operation:
    return _wait(ADDRESS_SET, _FENCE, "external_ids", external_ids)


def _require_row(parent: Parent) -> Operation:
    """Adding to a row that somebody has just deleted is no error, and would leave a port open."""
    return _wait(parent.table, parent.uuid, "_uuid", ["uuid", parent.uuid])


def _wait(table: str, uuid: str, column: str, value: Any) -> Operation:
    query = ovsdb.select(table, [column], has_uuid(uuid))
    return query | {"op": "wait", "timeout": 0, "until": "==", "rows": [{column: value}]}


def _is_edit(update: dict[str, Any], changed: set[str]) -> bool:
    """Whether it tells of more than the change of these rows, and of the lists that they are in."""
    return any(
        "modify" not in change
        or any(
            column not in LISTS.get(table, ()) or not changed.issuperset(members(difference))
            for column, difference in change["modify"].items()
        )
        for table, rows in update.items()
        for uuid, change in rows.items()
        if uuid not in changed
    )
