"""Turning the query string of a list of images into a search."""

import csv
import math
from urllib.parse import urlencode

from conductor.api.framework import paging
from conductor.api.framework.query import Query, check_choice, parse_time
from hostler.model.errors import bad_parameter
from hostler.model.images import MemberStatus, Visibility
from hostler.model.searches import ImageSearch, Range

_NOT_FILTERS = (*paging.PARAMETERS, "sort", "sort_key", "sort_dir")
_TAKE_LISTS = ("id", "name", "status", "disk_format", "container_format")
_TIMES = ("created_at", "updated_at")
_NUMBERS = ("size", "virtual_size", "min_disk", "min_ram")
_SORT_KEYS = (*_TAKE_LISTS, *_TIMES, "size", "owner", "visibility", "min_disk", "min_ram")
# The ledger's names, where they differ.
_FIELDS = {
    "owner": "project_id",
    "os_hidden": "hidden",
    "min_disk": "min_disk_gb",
    "min_ram": "min_memory_mb",
    "checksum": "md5",
    "os_hash_value": "sha512",
}
_VISIBILITIES = {each.value: [each.value] for each in Visibility} | {"all": [*map(str, Visibility)]}
_MEMBER_STATUSES = {each.value: each for each in MemberStatus} | {"all": None}
_COMPARISONS = ("gt", "gte", "lt", "lte", "eq", "neq")


def search_for(query: Query) -> ImageSearch:
    search = ImageSearch(order=_order(query))
    for name, value in query.pairs:
        if name not in _NOT_FILTERS:
            _narrow(search, name, value)
    if "os_hidden" not in query:
        search.choices.append(("hidden", [False]))
    return search


def _narrow(search: ImageSearch, name: str, value: str) -> None:
    field, alone = _FIELDS.get(name, name), Query(urlencode({name: value}))
    if name in _TAKE_LISTS and value.startswith("in:"):
        search.choices.append((field, _listed(name, value.removeprefix("in:"))))
    elif name in _TAKE_LISTS:
        search.choices.append((field, [value, value.removeprefix("eq:")]))
    elif name in ("owner", "checksum", "os_hash_value"):
        search.choices.append((field, [value]))
    elif name in _TIMES:
        search.ranges.append(_period(name, value))
    elif name in ("protected", "os_hidden"):
        search.choices.append((field, [alone.flag(name)]))
    elif name == "tag":
        search.tags.append(value)
    elif name == "visibility":
        check_choice(name, value, _VISIBILITIES)
        search.choices.append((field, _VISIBILITIES[value]))
    elif name == "member_status":
        check_choice(name, value, _MEMBER_STATUSES)
        search.member_status = _MEMBER_STATUSES[value]
    elif name in ("size_min", "size_max", *_NUMBERS):
        number = float(alone.integer(name, most=2**63 - 1) or 0)
        least = -math.inf if name == "size_max" else number
        beyond = math.inf if name == "size_min" else number + 1
        search.ranges.append(Range(field if name in _NUMBERS else "size", least, beyond))
    elif name == "os_hash_algo":  # all data has the same
        search.ranges.append(Range("size", beyond=math.inf if value == "sha512" else 0))
    elif name in ("tags", "self", "file", "schema"):
        raise bad_parameter(name, "left out, since it is no filter; tag and id are")
    else:
        search.properties.append((name, value))


def _listed(name: str, text: str) -> list[str]:
    try:
        return next(csv.reader([text], strict=True))
    except csv.Error:
        raise bad_parameter(name, 'a list such as in:one,"two, quoted"') from None


def _period(name: str, value: str) -> Range:
    """Times are compared as they are shown, in whole seconds."""
    word, _, rest = value.partition(":")
    word, text = (word, rest) if word in _COMPARISONS else ("eq", value)
    seconds = parse_time(name, text, "a comparison", "gte:")
    reached, passed = math.ceil(seconds), math.floor(seconds) + 1
    return {
        "gt": Range(name, least=passed),
        "gte": Range(name, least=reached),
        "lt": Range(name, beyond=reached),
        "lte": Range(name, beyond=passed),
        "eq": Range(name, reached, passed),
        "neq": Range(name, reached, passed, outside=True),
    }[word]


def _order(query: Query) -> list[tuple[str, bool]]:
    keys, directions = query.texts("sort_key"), query.texts("sort_dir")
    if sort := query.text("sort"):
        if keys or directions:
            raise bad_parameter("sort", "given without sort_key and sort_dir")
        terms = [term.strip().partition(":") for term in sort.split(",")]
        keys, directions = [term[0] for term in terms], [term[2] or "desc" for term in terms]
    keys = keys or ["created_at"]
    if len(directions) <= 1:
        directions = (directions or ["desc"]) * len(keys)
    if len(directions) != len(keys):
        raise bad_parameter("sort_dir", "given once, or once for each sort_key")
    for key, direction in zip(keys, directions, strict=True):
        check_choice("sort_key", key, _SORT_KEYS)
        check_choice("sort_dir", direction, ("asc", "desc"))
    order: dict[str, bool] = {}
    for key, direction in [*zip(keys, directions, strict=True), ("id", directions[-1])]:
        if "id" not in order:
            order.setdefault(_FIELDS.get(key, key), direction == "desc")
    return list(order.items())
