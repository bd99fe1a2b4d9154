"""What a create says about where and when its servers go: the zone, a host, and the hints."""

from typing import NamedTuple

from conductor.api.compute import lease_terms
from conductor.api.framework import fields
from conductor.api.framework.bodies import bad_field
from conductor.api.framework.fields import Schema
from conductor.api.framework.request import Json, Request
from hostler.model.leases import Terms
from hostler.model.needs import Hints

MOST_HINTS = 32
MOST_HINT_VALUES = 100

_HINT_KEYS = ("os:scheduler_hints", "OS-SCH-HNT:scheduler_hints")


def _one_or_list(item: Schema) -> Schema:
    return (
        item
        | fields.array(item, MOST_HINT_VALUES)
        | {
            "type": ["string", "array"],
            "description": f"{item['description']}, or a list of at most {MOST_HINT_VALUES}",
        }
    )


_SERVED_HINTS = {
    "group": fields.UUID,
    "same_host": _one_or_list(fields.UUID),
    "different_host": _one_or_list(fields.UUID),
    **lease_terms.FIELDS,
}
_HINTS = fields.mapping(fields.NAME, _one_or_list(fields.text()), MOST_HINTS) | {
    "properties": _SERVED_HINTS
}
_ZONE = fields.matching(
    r"[^:]+(:[^:]*){0,2}|:[^:]+(:[^:]*)?|::[^:]+", "ZONE, ZONE:HOST or ZONE:HOST:NODE", most=767
)

BODY_FIELDS = dict.fromkeys(_HINT_KEYS, _HINTS)


class Placement(NamedTuple):
    availability_zone: str | None
    group_id: str | None
    hints: Hints
    terms: Terms | None


def server_fields(version: int) -> dict[str, Schema]:
    named = {"host": fields.NAME, "hypervisor_hostname": fields.NAME} if version >= 74 else {}
    return {"availability_zone": _ZONE} | named


def placement_of(request: Request) -> Placement:
    server, given = request.body["server"], _given_hints(request.body)
    zone, *after_zone = server.get("availability_zone", "").split(":")
    hints = Hints(
        host=_host(request, server, after_zone),
        same_host=_ids(given.get("same_host", [])),
        different_host=_ids(given.get("different_host", [])),
        custom={name: _values(value) for name, value in given.items() if name not in _SERVED_HINTS},
    )
    return Placement(
        zone or None, given.get("group", "").lower() or None, hints, _terms(request, given)
    )


def _terms(request: Request, hints: Json) -> Terms | None:
    if hints.keys().isdisjoint(lease_terms.FIELDS):
        return None
    request.require(lease_terms.CREATE_RULE)
    return lease_terms.terms_of(request, hints)


def _host(request: Request, server: Json, after_zone: list[str]) -> str | None:
    """A host is its own one node, so every way to name it must give the same name."""
    forced = {name for name in after_zone if name}
    requested = {server[key] for key in ("host", "hypervisor_hostname") if key in server}
    if forced:
        request.require("os_compute_api:servers:create:forced_host")
    if requested:
        request.require("compute:servers:create:requested_destination")
    if forced and requested:
        raise bad_field(
            "server.availability_zone", "a zone alone when host or hypervisor_hostname is given"
        )
    if len(forced) > 1:
        raise bad_field("server.availability_zone", "ZONE:HOST:NODE with NODE the same as HOST")
    if len(requested) > 1:
        raise bad_field("server.hypervisor_hostname", "the same as host")
    return next(iter(forced | requested), None)


def _given_hints(body: Json) -> Json:
    given: list[Json] = [body[key] for key in _HINT_KEYS if key in body]
    if len(given) > 1 and given[0] != given[1]:
        raise bad_field(_HINT_KEYS[1], f"left out when {_HINT_KEYS[0]} is given")
    return given[0] if given else {}


def _values(hint: str | list[str]) -> tuple[str, ...]:
    return (hint,) if isinstance(hint, str) else tuple(hint)


def _ids(hint: str | list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value.lower() for value in _values(hint)))
