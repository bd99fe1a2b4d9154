"""A list's query: filters, order, paging and `fields`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from conductor.api.framework import fields, paging
from conductor.api.framework.query import Query, check_choice
from conductor.api.framework.routes import Json, Request
from conductor.api.network.attributes import Attribute, kinds_of
from conductor.networking import listing
from conductor.networking.common import MOST_TAGS, Kind
from hostler.model.errors import bad_parameter
from hostler.model.networking.searches import Search

_TAG_FILTERS = {
    "tags": "all_tags",
    "tags-any": "any_tag",
    "not-tags": "not_all_tags",
    "not-tags-any": "no_tag",
}
_PAGING = ("limit", "marker", "page_reverse", "sort_key", "sort_dir", "fields")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}

Shown = Mapping[str, Attribute]
View = Callable[[Request, Any, Mapping[str, Any]], Json]


def parameters(kind: Kind[Any], shown: Shown) -> set[str]:
    described = (*_TAG_FILTERS, "changed_since") if "tags" in shown else ()
    return {*_PAGING, *described, *_filters(kind, shown)}


def named_in(query: Query) -> set[str]:
    """The attributes that it filters or sorts by, among other words."""
    return {name for name, _ in query.pairs} | set(query.texts("sort_key"))


def narrowed(query: Query, view: Json) -> Json:
    """As in Neutron, `fields` may name attributes that the resource lacks."""
    wanted = set(query.texts("fields")) - {""} if "fields" in query else None
    return {name: value for name, value in view.items() if name in wanted} if wanted else view


def page(request: Request, kind: Kind[Any], plural: str, shown: Shown, view: View) -> Json:
    query, most = request.query, paging.page_size(request) or request.conf.api.max_limit
    marker, backwards = query.text("marker") or None, bool(query.flag("page_reverse"))
    search, of_views = _search(query, kind, shown, backwards)
    found = listing.find(request, kind, search, marker, most + 1)
    ids: list[str] = []

    def entries() -> Iterator[paging.Entry]:
        for resource, details in found:
            whole = view(request, resource, details)
            if all(_matches(whole.get(name), texts) for name, texts in of_views.items()):
                ids.append(resource.id)
                yield resource.id, narrowed(query, whole)

    filled, more = paging.fill_and_peek(entries(), most)
    onward, back = ("previous", "next") if backwards else ("next", "previous")
    markers = {onward: more and filled.last, back: marker and ids and ids[0]}
    body: Json = {plural: filled.items[::-1] if backwards else filled.items}
    if links := [_link(request, rel, str(id_)) for rel, id_ in sorted(markers.items()) if id_]:
        body[f"{plural}_links"] = links
    return body


def _link(request: Request, rel: str, marker: str) -> Json:
    pairs = [pair for pair in request.query.pairs if pair[0] not in ("marker", "page_reverse")]
    pairs += [("marker", marker), *([("page_reverse", "True")] if rel == "previous" else [])]
    path = quote(request.environ["PATH_INFO"], encoding="latin-1")
    return {"rel": rel, "href": f"{request.base_url}{path}?{urlencode(pairs)}"}


def _filters(kind: Kind[Any], shown: Shown) -> Shown:
    """A condition that is no attribute's is a filter under its own name."""
    others = kind.conditions.keys() - {each.field for each in shown.values()}
    filters = {**shown, **{name: Attribute(name) for name in others}}
    return {name: each for name, each in filters.items() if name != "tags"}


def _search(
    query: Query, kind: Kind[Any], shown: Shown, backwards: bool
) -> tuple[Search, dict[str, list[str]]]:
    """What the ledger is asked, and the filters that only a resource's view can answer."""
    plain, of_views = listing.plain_fields(kind), {}
    filters: dict[str, list[Any]] = {}
    for name, each in _filters(kind, shown).items():
        if name not in query:
            continue
        texts, stored_as = query.texts(name), plain.get(each.field)
        if each.is_constant or not (each.field in kind.conditions or stored_as in (str, int, bool)):
            of_views[name] = texts
            continue
        as_type = bool if "boolean" in kinds_of(each.schema) else stored_as
        values = [_parsed(name, text, as_type) for text in texts]
        filters[each.field] = [v for v in values if v in filters.get(each.field, values)]
    sortable = {n: a.field for n, a in shown.items() if a.field in plain and not a.is_constant}
    search = Search(
        filters=filters,
        changed_since=query.time("changed_since"),
        order=[(field, down != backwards) for field, down in _order(query, sortable)],
        **{field: _tags(query, name) for name, field in _TAG_FILTERS.items()},
    )
    return search, of_views


def _tags(query: Query, name: str) -> Any:
    tags = {tag for text in query.texts(name) for tag in text.split(",") if tag}
    if len(tags) > MOST_TAGS:
        raise bad_parameter(name, f"at most {MOST_TAGS} tags")
    return sorted(tags)


def _parsed(name: str, text: str, as_type: type | None) -> Any:
    if as_type is bool:
        check_choice(name, text.lower(), _TRUTHS)
        return _TRUTHS[text.lower()]
    if as_type is int and not fields.is_integer(-1, fields.MOST_INTEGER, text):
        raise bad_parameter(name, "an integer")
    return int(text) if as_type is int else text


def _order(query: Query, sortable: Mapping[str, str]) -> list[tuple[str, bool]]:
    keys = query.texts("sort_key")
    directions = query.texts("sort_dir") or ["asc"] * len(keys)
    if len(directions) != len(keys):
        raise bad_parameter("sort_dir", "given once for each sort_key")
    order: dict[str, bool] = {}
    for key, direction in [*zip(keys, directions, strict=True), ("id", "asc")]:
        check_choice("sort_key", key, sortable)
        check_choice("sort_dir", direction, ("asc", "desc"))
        order.setdefault(sortable[key], direction == "desc")
        if key == "id":
            break
    return list(order.items())


def _matches(value: Any, texts: Sequence[str]) -> bool:
    """A list matches if any item does, and an object by `name=value`."""
    value = msgspec.to_builtins(value)
    if isinstance(value, list | tuple):
        return any(_matches(each, texts) for each in value)
    if isinstance(value, dict):
        return any(f"{name}={each}" in texts for name, each in value.items())
    if isinstance(value, bool):
        return any(_TRUTHS.get(text.lower()) is value for text in texts)
    return value is not None and str(value) in texts
