"""Hostler's own route that says whether traffic would pass. Its JSON is public."""

import re
from ipaddress import ip_address

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from conductor.networking.reach.operation import reach
from conductor.networking.reach.trail import Hop, Protocol, Trail
from conductor.policy import READER, define
from hostler.model.errors import bad_field
from hostler.model.networking.addresses import Address
from hostler.model.servers import Server

_QUESTION = fields.record(
    {
        "source": fields.text(1),
        "target": fields.text(1),
        "protocol": fields.choice(*Protocol),
        "port": fields.integer(1, 65_535),
    },
    required=["source", "target"],
)


def ask(request: Request) -> Json:
    given = request.body
    protocol, port = Protocol(given.get("protocol", Protocol.TCP)), given.get("port")
    if (port is None) != (protocol is Protocol.ICMP):
        raise bad_field("port", "given for tcp and udp, and left out for icmp")
    ends = _parse_end(given, "source"), _parse_end(given, "target")
    question, (best, *others) = reach(request, *ends, protocol, port and int(port))
    return {
        "source": _end(question.source),
        "target": _end(question.target),
        "protocol": question.protocol,
        "port": question.port,
        **_summary(best),
        "goes_outside": best.goes_outside,
        "hops": [_hop(hop) for hop in best.hops],
        "assumptions": best.assumptions,
        "other_addresses": [_summary(trail) for trail in others],
    }


def _parse_end(body: Json, name: str) -> str | Address:
    text: str = body[name]
    if re.fullmatch(fields.UUID["pattern"], text):
        return text
    try:
        address = ip_address(text)
    except ValueError:
        raise bad_field(name, "a server's id or an IP address") from None
    special = address.is_multicast or address.is_unspecified or address.is_loopback
    if special or address.is_link_local or address.is_reserved or "%" in text:
        raise bad_field(name, "the address of one machine, and neither link-local nor reserved")
    return address


def _end(end: Server | Address) -> Json:
    if isinstance(end, Server):
        return {"server_id": end.id, "name": end.name}
    return {"server_id": None, "name": str(end)}


def _summary(trail: Trail) -> Json:
    last = trail.hops[-1]
    return {
        "address": trail.address and str(trail.address),
        "outcome": last.outcome,
        "code": last.code,
        "message": last.message,
        "fix": last.fix,
    }


def _hop(hop: Hop) -> Json:
    return {
        "outcome": hop.outcome,
        "code": hop.code,
        "resource_type": hop.kind,
        "resource_id": hop.id,
        "message": hop.message,
        "source": hop.source,
        "destination": hop.destination,
        "is_reply": hop.is_reply,
    }


ROUTES = [
    Route(
        "POST",
        "/hostler/reach",
        define("os_compute_api:hostler:reach", READER),
        ask,
        body=_QUESTION,
    )
]
