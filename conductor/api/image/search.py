"""Filtering and sorting a list of images, as they appear on the wire."""

import csv
import operator
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from conductor.api import paging
from conductor.api.call import Json
from conductor.api.query import Query, bad_parameter

Test = Callable[[Json], bool]

_NOT_FILTERS = (*paging.PARAMETERS, "sort", "sort_key", "sort_dir")
_TAKE_LISTS = ("id", "name", "status", "disk_format", "container_format")
_TIMES = ("created_at", "updated_at")
_SORT_KEYS = (*_TAKE_LISTS, *_TIMES, "size", "owner", "visibility", "min_disk", "min_ram")
_VISIBILITIES = ("public", "private", "shared", "community", "all")
_MEMBER_STATUSES = ("accepted", "pending", "rejected", "all")
_COMPARISONS = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "eq": operator.eq,
    "neq": operator.ne,
}


def select(query: Query, images: list[Json]) -> list[Json]:
    tests = [_test(query, name, value) for name, value in query.pairs if name not in _NOT_FILTERS]
    if "os_hidden" not in query:
        tests.append(lambda image: not image["os_hidden"])
    found = [image for image in images if all(test(image) for test in tests)]
    for key, direction in reversed(_order(query)):
        found.sort(key=partial(_sort_value, key), reverse=direction == "desc")
    return found


def _test(query: Query, name: str, value: str) -> Test:
    if name in _TAKE_LISTS and value.startswith("in:"):
        wanted = _listed(name, value.removeprefix("in:"))
        return lambda image: image[name] in wanted
    if name in _TIMES:
        return _time_test(name, value)
    if name in ("protected", "os_hidden"):
        flag = query.flag(name)
        return lambda image: image[name] is flag
    if name == "tag":
        return lambda image: value in image["tags"]
    if name == "visibility":
        _check_choice(name, value, _VISIBILITIES)
        return lambda image: value in ("all", image[name])
    if name == "member_status":
        _check_choice(name, value, _MEMBER_STATUSES)
        return lambda image: True  # it narrows only shared images, and there are none
    if name in ("size_min", "size_max"):
        bound = query.integer(name, most=2**63 - 1) or 0
        within = operator.ge if name == "size_min" else operator.le
        return lambda image: image["size"] is not None and within(image["size"], bound)
    return lambda image: image.get(name) is not None and str(image[name]) == value


def _listed(name: str, text: str) -> set[str]:
    try:
        return set(next(csv.reader([text], strict=True)))
    except csv.Error:
        raise bad_parameter(name, 'a list such as in:one,"two, quoted"') from None


def _time_test(name: str, value: str) -> Test:
    word, _, rest = value.partition(":")
    compare, text = (_COMPARISONS[word], rest) if word in _COMPARISONS else (operator.eq, value)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise bad_parameter(name, "a comparison such as gte:2030-01-31T12:00:00Z") from None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return lambda image: compare(datetime.fromisoformat(image[name]), moment)


def _order(query: Query) -> list[tuple[str, str]]:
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
        _check_choice("sort_key", key, _SORT_KEYS)
        _check_choice("sort_dir", direction, ("asc", "desc"))
    return [*zip(keys, directions, strict=True), ("id", directions[-1])]


def _sort_value(key: str, image: Json) -> tuple[bool, Any]:
    return image[key] is not None, image[key]


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise bad_parameter(name, f"one of: {', '.join(choices)}")
