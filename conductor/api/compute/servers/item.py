"""Showing and updating one server."""

from msgspec.structs import replace

from conductor.api.compute.servers import labels, views
from conductor.api.compute.servers.lookup import SHOW_RULE, named_server
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import servers as server_labels


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        return views.shown(request, db, named_server(request, db))


def update(request: Request) -> Json:
    given = request.body["server"]
    with request.ledger.transaction() as tx:
        server = named_server(request, tx)
        server = replace(
            server,
            name=given.get("name", server.name),
            hostname=given.get("hostname", server.hostname),
            labels=labels.relabelled(server.labels, given),
            updated_at=tx.now,
        )
        server_labels.save_labels(tx, server)
        return views.shown(request, tx, server, extended=request.version >= 75)


def _update_schema(version: int) -> fields.Schema:
    return fields.wrapped("server", fields.record(labels.editable_fields(version)))


_PATH = "/servers/{server_id}"
ROUTES = [
    Route("GET", _PATH, SHOW_RULE, show),
    Route("PUT", _PATH, "os_compute_api:servers:update", update, body=_update_schema),
]
