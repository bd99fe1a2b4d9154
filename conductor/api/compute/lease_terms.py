"""A lease's terms, as the fields of a submission or the hints of a create give them."""

from conductor.api import fields
from conductor.api.call import Call, Json
from hostler.model.lease_terms import MOST_CHARACTERS, read_duration, read_start, read_yes_no
from hostler.model.leases import Terms

CREATE_RULE = "os_compute_api:hostler:leases:create"

_TEXT = fields.text(1, MOST_CHARACTERS)
FIELDS = {
    "start": _TEXT,
    "duration": _TEXT
    | {"type": ["string", "number"], "description": "HH:MM:SS, a number of seconds, or unlimited"},
    "preemptible": _TEXT | {"type": ["string", "boolean"], "description": "yes or no"},
}


def terms_of(call: Call, given: Json) -> Terms:
    """The workflow refuses a start that is past, once it knows that the request is no repeat."""
    kind, start = read_start(given.get("start", "now"), call.ledger.clock())
    return Terms(
        kind=kind,
        start=start,
        duration=read_duration(str(given.get("duration", "unlimited"))),
        preemptible=read_yes_no(str(given.get("preemptible", "no"))),
        limited=not call.may(f"{CREATE_RULE}:beyond_limits"),
    )
