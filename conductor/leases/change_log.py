"""A line in the log for each server that a lease takes with it, with a request's fields."""

import json
import logging
from collections.abc import Iterable

from conductor.leases.states import Turn
from conductor.lifecycle.events import Dismissed, Event, Preempted

LOG = logging.getLogger(__name__)

_LINE = "[%s] user=%s project=%s action=%s cause=%s target=%s lease=%s"
_PREEMPTED = "Its lease was preempted."


def record(turns: Iterable[Turn]) -> None:
    """Call it once they are committed."""
    for turn in turns:
        for server_id, stimulus in turn.stimuli.items():
            LOG.info(_LINE, *_fields(stimulus), server_id, turn.lease.id)


def _fields(stimulus: Event) -> tuple[str, str, str, str, str]:
    match stimulus:
        case Dismissed(request_id, cause, caller):
            who = (caller.user_id, caller.project_id) if caller else ("-", "-")
            return request_id, *who, "delete", json.dumps(cause)
        case Preempted(requeue=True):
            action = "requeue"
        case Preempted(suspend):
            action = "suspend" if suspend else "shut-down"
        case _:  # a resize must end before its server can be suspended
            action = "confirm-resize"
    return "-", "-", "-", action, json.dumps(_PREEMPTED)
