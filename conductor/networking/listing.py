"""Listing any resource of the Networking API."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from conductor.context import Context, read
from conductor.networking.common import Kind, Shown, is_visible, with_details
from conductor.policy import ANY
from hostler.ledger.networking import search as ledger
from hostler.ledger.networking.resources import R
from hostler.ledger.session import Reader
from hostler.model.errors import unknown_marker
from hostler.model.ids import is_uuid
from hostler.model.networking.searches import Search
from hostler.runtime import timeslice

_MOST_AT_ONCE = 200


def plain_fields(kind: Kind[R]) -> Mapping[str, type]:
    """Those that a search can filter and sort by. It can also filter by the kind's conditions."""
    return ledger.plain_fields(kind.rows)


def find(
    context: Context, kind: Kind[R], search: Search, marker: str | None, expected: int
) -> Iterator[Shown[R]]:
    """What the caller may see, read only as it is needed. The search's order ends in the id."""
    filters = dict(search.filters)
    more = [
        condition(context, filters.pop(field))
        for field, condition in kind.conditions.items()
        if field in filters
    ]
    search, at_once = replace(search, filters=filters), min(expected, _MOST_AT_ONCE)
    with read(context) as db:
        after = None if marker is None else _place_of(context, db, kind, search, marker)
        scopes = None
        if not context.may(kind.show_rule, ANY):
            own = ledger.owned_by(kind.rows, context.caller.project_id)
            scopes = [own, *kind.shared(context, db)]
    while True:
        with read(context) as db:
            found = ledger.page(db, kind.rows, search, more, scopes, after, at_once)
        yield from with_details(context, kind, [resource for resource, _ in found])
        if len(found) < at_once:
            return
        after, at_once = found[-1][1], _MOST_AT_ONCE
        timeslice.pause()


def _place_of(
    context: Context, db: Reader, kind: Kind[R], search: Search, marker: str
) -> ledger.Place:
    if len(search.order) == 1 and is_uuid(marker):  # so that a client may delete as it pages
        return [marker]
    found = kind.rows.get(db, marker)
    is_seen = found and is_visible(context, db, kind, found)
    if is_seen and (place := ledger.place_of(db, kind.rows, search, marker)):
        return place
    raise unknown_marker(marker)
