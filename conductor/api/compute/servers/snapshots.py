"""Saving a server as an image: `createImage` and `createBackup`."""

from conductor.api.compute.servers import labels
from conductor.api.compute.servers.actions import route_of
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Reply, Request
from conductor.api.image.images import with_properties
from conductor.lifecycle.actions import BACKUP, SNAPSHOT
from conductor.servers import operations as servers
from conductor.servers import queries

_ID_IN_BODY_SINCE = 45
_NO_METADATA_QUOTA_SINCE = 39


def create_image(request: Request, server_id: str) -> Reply:
    image_id = _begin(request, server_id, request.body[SNAPSHOT.name])
    return _reply(request, image_id, f"{request.base_url}/image/v2/images/{image_id}")


def create_backup(request: Request, server_id: str) -> Reply:
    given = request.body[BACKUP.name]
    rotation = int(given["rotation"])
    image_id = _begin(request, server_id, given, given["backup_type"], rotation)
    location = f"{request.service_url}/images/{image_id}" if rotation else None
    return _reply(request, image_id, location)


def _begin(
    request: Request,
    server_id: str,
    given: Json,
    backup_type: str | None = None,
    rotation: int | None = None,
) -> str:
    server, metadata = queries.get(request, server_id), given.get("metadata", {})
    with_properties(server.spec.image, metadata)  # it refuses the names of an image's own fields
    if request.version < _NO_METADATA_QUOTA_SINCE:
        servers.check_metadata_quota(request, server, metadata)
    return servers.snapshot(request, server, given["name"], metadata, backup_type, rotation)


def _reply(request: Request, image_id: str, location: str | None) -> Reply:
    if request.version >= _ID_IN_BODY_SINCE:
        return Reply({"image_id": image_id})
    return Reply(headers={"Location": location} if location else {})


_IMAGE = {"name": fields.NAME, "metadata": labels.METADATA}
_SNAPSHOT = fields.record(_IMAGE, ["name"])
_BACKUP = fields.record(
    _IMAGE | {"backup_type": fields.text(), "rotation": fields.integer()},
    ["name", "backup_type", "rotation"],
)

ROUTES = [
    route_of(SNAPSHOT, create_image, _SNAPSHOT),
    route_of(BACKUP, create_backup, _BACKUP),
]
