"""A lease's terms, as the fields of a submission or the hints of a create give them."""

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request
from hostler.model.leases import MOST_CHARACTERS, Terms, read_duration, read_start, read_yes_no

CREATE_RULE = "os_compute_api:hostler:leases:create"

_TEXT = fields.text(1, MOST_CHARACTERS)
FIELDS = {
    "start": _TEXT,
    "duration": _TEXT
    | {"type": ["string", "number"], "description": "HH:MM:SS, a number of seconds, or unlimited"},
    "preemptible": _TEXT | {"type": ["string", "boolean"], "description": "yes or no"},
}


def terms_of(request: Request, given: Json) -> Terms:
    """The workflow refuses a start that is past, once it knows that the request is no repeat."""
    kind, start = read_start(given.get("start", "now"), request.ledger.clock())
    return Terms(
        kind=kind,
        start=start,
        duration=read_duration(str(given.get("duration", "unlimited"))),
        preemptible=read_yes_no(str(given.get("preemptible", "no"))),
        limited=not request.may(f"{CREATE_RULE}:beyond_limits"),
    )
