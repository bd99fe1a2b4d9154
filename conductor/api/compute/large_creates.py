"""Keeping creates of many servers from holding the write lock for long."""

from conductor.api.framework.routes import Request
from conductor.servers.validate import CreateRequest
from hostler.model.errors import Invalid
from hostler.model.servers import Server

# A tag and a NIC each take rows of their own, and all of a create's rows are one transaction.
MOST_TAGS, MOST_NICS = 8000, 2000
_FEW_ROWS = 20  # creates up to this size may share a group commit


def create(request: Request, order: CreateRequest) -> list[Server]:
    """Larger ones go one at a time, with projects taking turns and small ones in between."""
    count = order.max_count
    for what, each, most in ("tags", order.tags, MOST_TAGS), ("NICs", order.networks, MOST_NICS):
        if count * len(each) > most:
            raise Invalid(
                f"One request may make {most} {what} in all, and {count} servers would have "
                f"{count * len(each)}. Create at most {most // len(each)} of them at a time."
            )
    if count == 1 or count * (4 + len(order.tags) + 2 * len(order.networks)) <= _FEW_ROWS:
        return request.operations.servers.create(order)
    with request.backend.limiter.large_creates.take(order.caller.project_id):
        return request.operations.servers.create(order)
