"""The rebuild action."""

from functools import partial

from msgspec.structs import replace

from conductor.api.compute.servers import labels, metadata, views
from conductor.api.compute.servers.actions import route
from conductor.api.compute.servers.lookup import named_server, read_named_server
from conductor.api.framework import fields, wire
from conductor.api.framework.fields import Schema
from conductor.api.framework.routes import Json, Reply, Request
from conductor.lifecycle.actions import ACTIONS
from conductor.policy import ZERO_DISK
from conductor.servers.validate import CreateRequest
from hostler.ledger import servers as server_labels
from hostler.ledger.servers import config_drives as server_config_drives
from hostler.ledger.session import Transaction
from hostler.model.guests import Operation

_ABSENT = {
    "adminPass": "guest passwords",
    "personality": "file injection",
    "description": "this field before microversion 2.19",
    "key_name": "this field before microversion 2.54",
    "user_data": "this field before microversion 2.57",
    "trusted_image_certificates": "this field before microversion 2.63",
    "hostname": "this field before microversion 2.90",
}


def _schema(version: int) -> Schema:
    given = labels.editable_fields(version) | {
        "imageRef": fields.UUID,
        "metadata": labels.METADATA,
        "preserve_ephemeral": {
            "enum": [False, *fields.FALSE_WORDS],
            "description": "false, since a rebuild replaces every disk",
        },
    }
    if version >= 54:
        given["key_name"] = fields.nullable(labels.KEY_NAME)
    if version >= 57:
        given["user_data"] = fields.nullable(labels.USER_DATA)
    if version >= 63:
        given["trusted_image_certificates"] = {
            "type": "null",
            "description": "null, since Hostler does not support image signatures",
        }
    return fields.record(given, ["imageRef"], _ABSENT)


def rebuild(request: Request) -> Reply:
    given = request.body["rebuild"]
    user_data: bytes | server_config_drives.Keep | None = server_config_drives.KEEP
    if "user_data" in given:
        user_data = labels.decoded(given["user_data"], "rebuild.user_data")
    server = read_named_server(request)
    order = CreateRequest(
        caller=request.caller,
        name=server.name,
        flavor_id=server.spec.flavor.id,
        image_id=given["imageRef"].lower(),
        by_admin=request.is_admin,
        may_use_zero_disk=request.may(ZERO_DISK),
    )
    server = request.operations.rebuilds.accept(
        order, server, partial(_amend, request, given, user_data)
    )
    with request.ledger.read() as db:
        body = views.shown(request, db, server, extended=request.version >= 75)
        if request.version >= 54:
            body["server"]["key_name"] = server.key_name
        if request.version >= 57:
            body["server"]["user_data"] = labels.encoded(
                server_config_drives.user_data_of(db, server)
            )
            body["server"].pop("OS-EXT-SRV-ATTR:user_data", None)
    return Reply(body, {"Location": wire.links(request, "servers", server.id)[0]["href"]})


def _amend(
    request: Request,
    given: Json,
    user_data: bytes | server_config_drives.Keep | None,
    tx: Transaction,
) -> None:
    server = named_server(request, tx)
    metadata.check_size(request, tx, server, given.get("metadata", {}))
    server_config_drives.reseed(
        tx,
        server,
        request.caller.user_id,
        given.get("key_name", server_config_drives.KEEP),
        user_data,
    )
    server_labels.save_labels(
        tx,
        replace(
            server,
            name=given.get("name", server.name),
            hostname=given.get("hostname", server.hostname),
            labels=labels.relabelled(server.labels, given),
        ),
    )


ROUTES = [route(ACTIONS[Operation.REBUILD], rebuild, _schema)]
