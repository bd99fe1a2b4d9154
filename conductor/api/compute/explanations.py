"""Hostler's own routes: what a server waits for, why it went where it did, and dry runs."""

from msgspec.structs import replace

from conductor.api.compute import explanation_views as views
from conductor.api.compute import waits
from conductor.api.compute.leases.views import prospect_of
from conductor.api.compute.servers.create import MOST_SERVERS
from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework import fields
from conductor.api.framework.faults import HttpError
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import ZERO_DISK
from conductor.servers.validate import CreateRequest
from hostler.ledger import claims, hosts, leases, moves, server_groups
from hostler.ledger.servers import explanations
from hostler.ledger.session import Reader
from hostler.model.decisions import Explanation, Occasion
from hostler.model.errors import Invalid
from hostler.model.servers import Server, Task
from hostler.rpc.bus import NoReply

_RULE = "os_compute_api:hostler:explain"
_DRY_RUN = fields.record(
    {
        "flavor_id": fields.text(1),
        "count": fields.integer(1, MOST_SERVERS),
        "image_id": fields.UUID,
        "group_id": fields.UUID,
        "availability_zone": fields.matching("[^:]+", "a zone's name, with no :host after it"),
    },
    required=["flavor_id"],
)


def show(request: Request) -> Json:
    with request.ledger.snapshot() as db:
        server = named_server(request, db, even_deleted=True)
        explanation = explanations.of_server(db, server)
        fits = {claim.host: claim.fit for claim in claims.of_servers(db, [server.id])}
        lease = (
            leases.get_many(db, [server.lease_id]).get(server.lease_id) if server.lease_id else None
        )
        move = _move(db, server, explanation)
        for_admin = request.may(_RULE, server.project_id, server.user_id)
        waiting = waits.of_server(request, db, server, for_admin)
        host = hosts.get_many(db, [server.host or ""]).get(server.host or "")
    body = views.decision(server, host, explanation, fits.get(server.host or ""))
    body |= {"waiting": waiting, "move": move}
    body |= {"lease": lease and views.lease(lease, prospect_of(request, lease))}
    return body if for_admin else views.for_owner(body)


def _move(db: Reader, server: Server, explanation: Explanation | None) -> Json | None:
    """The one that the last decision was for, or that waits for the next."""
    if server.move and server.task is Task.MOVE_SCHEDULING:
        return views.move(Occasion.of(server.move), server.move)
    if explanation is None or explanation.move is None or server.task is Task.SCHEDULING:
        return None
    uuid = explanation.move.uuid
    return views.move(explanation.move, moves.get_many(db, [uuid]).get(uuid))


def dry_run(request: Request) -> Json:
    order = _order(request)
    try:
        return views.forecast(order.max_count, request.operations.servers.dry_run(order))
    except NoReply:
        waited = request.conf.rpc_response_timeout
        message = f"A dry run needs a scheduler, and none answered in {waited:g} s."
        raise HttpError(503, message, {"Retry-After": "1"}) from None


def _order(request: Request) -> CreateRequest:
    given, caller = request.body, request.caller
    count, group_id = int(given.get("count", 1)), given.get("group_id", "").lower() or None
    if group_id:
        with request.ledger.read() as db:
            group = server_groups.get_many(db, [group_id]).get(group_id)
        if group is None or not request.may(_RULE, group.project_id):
            raise Invalid(f"group_id: server group {group_id} could not be found.")
        caller = replace(caller, project_id=group.project_id)  # only its project can join it
    return CreateRequest(
        caller=caller,
        name="",
        flavor_id=given["flavor_id"],
        image_id=given.get("image_id", "").lower() or None,
        min_count=count,
        max_count=count,
        group_id=group_id,
        availability_zone=given.get("availability_zone"),
        by_admin=request.is_admin,
        may_use_zero_disk=request.may(ZERO_DISK),
    )


ROUTES = [
    Route("GET", "/hostler/explain/{server_id}", f"{_RULE}:server", show),
    Route("POST", "/hostler/explain", _RULE, dry_run, body=_DRY_RUN),
]
