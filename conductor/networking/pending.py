"""Telling a user that a resource is stored, and not yet in force."""

from collections.abc import Callable

from conductor.context import Context, read
from conductor.ovn.mapping import KINDS
from hostler.ledger.networking import ovn
from hostler.ledger.session import Reader
from hostler.model.networking.resources import Resource


def why_pending(context: Context, resource: Resource) -> str | None:
    if not context.conf.ovn.nb_connection:
        return None
    with read(context) as db:
        return reasons(context, db)(resource)


def reasons(context: Context, db: Reader) -> Callable[[Resource], str | None]:
    """For many resources, at one moment."""
    status = ovn.status(db) if context.conf.ovn.nb_connection else None
    now = context.now

    def why(resource: Resource) -> str | None:
        if not status or resource.kind not in KINDS:
            return None
        return status.why_pending(resource.project_id, resource.updated_at, [resource.id], now)

    return why
