"""Telling a user that a resource is stored, and not yet in force."""

from conductor.context import Context, read
from conductor.ovn.mapping import KINDS
from hostler.ledger.networking import ovn
from hostler.model.networking.resources import Resource


def why_pending(context: Context, resource: Resource) -> str | None:
    if not context.conf.ovn.nb_connection or resource.kind not in KINDS:
        return None
    with read(context) as db:
        status = ovn.status(db)
    return status.why_pending(resource.project_id, resource.updated_at, [resource.id], context.now)
