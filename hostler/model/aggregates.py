"""Aggregates: named sets of hosts, whose metadata becomes those hosts' labels."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from hostler.model.errors import Invalid

HostLabels = dict[str, tuple[str, ...]]  # keys and values are sorted

ZONE = "availability_zone"
PROJECTS = "filter_tenant_id"  # and any key that starts so
FLAVORS = "instance_type"
RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")


def merge(metadata: Iterable[Mapping[str, str]]) -> HostLabels:
    """A value with commas is a list of values. A zone's name is taken whole."""
    merged: dict[str, set[str]] = {}
    for one in metadata:
        for key, text in one.items():
            values = [text] if key == ZONE else [part.strip() for part in text.split(",")]
            merged.setdefault(key, set()).update(values)
    return {key: tuple(sorted(merged[key])) for key in sorted(merged)}


def lowest(labels: Mapping[str, Iterable[str]], key: str, default: float) -> float:
    """For a key that the API accepts only with a number."""
    return min(map(float, labels.get(key, ())), default=default)


MOST_AGGREGATES = 10_000
MOST_PER_HOST = 100
MOST_KEYS = 256

_TRAIT = "trait:"
_WHOLE = r"[0-9]+"
_DECIMAL = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class Aggregate(Struct, frozen=True, kw_only=True):
    id: int
    uuid: str
    name: str
    metadata: dict[str, str]
    created_at: float
    updated_at: float | None = None

    @property
    def zone(self) -> str | None:
        return self.metadata.get(ZONE)


class _Kind(NamedTuple):
    wanted: str
    accepts: Callable[[str], object]


def _number(noun: str, form: str, low: float, high: float) -> _Kind:
    return _Kind(
        f"one {noun} from {low:.15g} to {high:.15g}",
        lambda text: re.fullmatch(f" *{form} *", text) and low <= float(text) <= high,
    )


def _is_zone(text: str) -> bool:
    return text.isprintable() and text == text.strip() != "" and ":" not in text


# Placement acts on these keys, so a value that it could not read is refused when it is set.
# The first pattern that matches a key gives its kind.
_KINDS = {
    ZONE: _Kind("a printable name, with no colon and no space at either end", _is_zone),
    r".*_allocation_ratio": _number("number", _DECIMAL, 0.001, 1000),
    r"soft_(anti_)?affinity_weight_multiplier": _number("number", _DECIMAL, 0, 1e12),
    r".*_weight_multiplier": _number("number", _DECIMAL, -1e12, 1e12),
    r"max_(instances|io_ops)_per_host": _number("whole number", _WHOLE, 0, 2**31 - 1),
    rf"{_TRAIT}.*": _Kind("required", lambda text: text == "required"),
}


def with_changes(metadata: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """A change to None removes its key."""
    for key, text in changes.items():
        if text is not None:
            _check(key, text)
    changed = {key: text for key, text in {**metadata, **changes}.items() if text is not None}
    if len(changed) > MOST_KEYS:
        raise Invalid(f"An aggregate holds at most {MOST_KEYS} keys, not {len(changed)}.")
    return changed


def _check(key: str, text: str) -> None:
    spelling = key.replace(" ", "").lower()
    for known in (PROJECTS, FLAVORS):
        if spelling.startswith(known) and not key.startswith(known):
            raise Invalid(f"The key {key!r} would have no effect: write it as {spelling}.")
    kind = next((kind for form, kind in _KINDS.items() if re.fullmatch(form, spelling)), None)
    if kind is None:
        return
    if spelling.startswith(_TRAIT):
        if not re.fullmatch(rf"{_TRAIT}[A-Z0-9_]+", key):
            raise Invalid(
                f"The key {key!r} must be {_TRAIT} and then capitals, digits and underscores."
            )
    elif key != spelling:
        raise Invalid(f"The key {key!r} would have no effect: write it as {spelling}.")
    if not kind.accepts(text):
        raise Invalid(f"The value of {key} must be {kind.wanted}, not {text!r}.")
