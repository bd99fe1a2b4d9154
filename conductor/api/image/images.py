"""Images' records."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

from msgspec.structs import replace

from conductor.api.framework import fields, paging
from conductor.api.framework.faults import HttpError
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.api.image import edits, lookup, search
from conductor.api.image.lookup import ALL, ONE
from conductor.api.image.views import view
from hostler.ledger import images
from hostler.ledger.images import search as image_search
from hostler.model.errors import (
    Conflict,
    Forbidden,
    NotFound,
    Unavailable,
    bad_field,
    unknown_marker,
)
from hostler.model.images import Image, ImageStatus

_CREATE = {
    "type": "object",
    "properties": {"id": fields.nullable(fields.UUID)},
    "description": "an object",
}
_OPERATION = fields.record(
    {
        "op": fields.choice("add", "replace", "remove"),
        "path": fields.matching(
            r"/([^/~]|~[01])+", "a slash and the name of one field or property", most=511
        ),
        "value": {},
    },
    required=["op", "path"],
)
_PATCH = fields.array(_OPERATION, most=1000)


def index(request: Request) -> Json:
    wanted = search.search_for(
        request.query, None if request.is_admin else request.caller.project_id
    )
    most, marker = paging.page_size(request), request.query.text("marker")
    with request.ledger.read() as db:
        after = None if marker is None else image_search.place_of(db, wanted, marker)
        if marker is not None and after is None:
            raise unknown_marker(marker)
        found = map(view, image_search.find(db, wanted, after))
        page, more = paging.fill_and_peek(paging.by_id(found), most)
    pairs = [pair for pair in request.query.pairs if pair[0] != "marker"]
    body = {"images": page.items, "schema": "/v2/schemas/images", "first": _link(pairs)}
    return body | {"next": _link([*pairs, ("marker", page.last)])} if more else body


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        return view(lookup.named_image(request, db))


def create(request: Request) -> Reply:
    blank = Image(
        id=(request.body.pop("id", None) or str(uuid.uuid4())).lower(),
        name=None,
        project_id=request.caller.project_id,
        public=False,
        status=ImageStatus.QUEUED,
        disk_format=None,
        container_format=None,
        created_at=request.ledger.clock(),
    )
    image = edits.edited(request, blank, view(blank) | request.body)
    with request.ledger.transaction() as tx:
        if images.any_ever_added(tx, [image.id]):
            raise Conflict(f"The id {image.id} belongs to an image, or did to a deleted one.")
        if images.count_of_project(tx, image.project_id) >= (
            most := request.conf.images.max_per_project
        ):
            raise HttpError(413, f"A project may have {most} images ([images] max_per_project).")
        images.add(tx, image)
    return Reply(view(image), {"Location": f"{request.service_url}{ALL}/{image.id}"})


def update(request: Request) -> Json:
    def patch(wanted: Json) -> None:
        for operation in request.body:
            _apply(operation, wanted)

    return view(_edit(request, patch))


def add_tag(request: Request) -> None:
    tag = request.path["tag"]
    _edit(request, lambda wanted: wanted.update(tags=list({*wanted["tags"], tag})))


def remove_tag(request: Request) -> None:
    def remove(wanted: Json) -> None:
        if request.path["tag"] not in wanted["tags"]:
            raise NotFound(f"Image {wanted['id']} has no tag {request.path['tag']}.")
        wanted["tags"].remove(request.path["tag"])

    _edit(request, remove)


def set_status(status: ImageStatus, request: Request) -> None:
    with request.ledger.transaction() as tx:
        image = lookup.named_image(request, tx)
        if image.status not in (ImageStatus.ACTIVE, ImageStatus.DEACTIVATED):
            raise Forbidden(f"Image {image.id} is {image.status}, and has yet to get its data.")
        if image.status is not status:
            images.save(tx, replace(image, status=status))
    if status is ImageStatus.DEACTIVATED:
        request.operations.servers.call_off_builds(image.id)


def delete(request: Request) -> None:
    with request.ledger.read() as db:
        image = lookup.named_image(request, db)
    request.operations.images.store.make_room_to_delete(image)
    request.operations.images.delete(image.id)
    with suppress(Unavailable):  # it is deleted all the same, and a sweep takes its file
        request.operations.images.store.collect(image.id)


def _edit(request: Request, change: Callable[[Json], None]) -> Image:
    with request.ledger.transaction() as tx:
        image = lookup.named_image(request, tx)
        wanted = view(image)
        change(wanted)
        edited = edits.edited(request, image, wanted)
        saved = image if edited == image else images.save(tx, edited)
    if not saved.public and (image.public or image.project_id != saved.project_id):
        request.operations.servers.call_off_builds(image.id)
    return saved


def _apply(operation: Json, wanted: Json) -> None:
    key = operation["path"][1:].replace("~1", "/").replace("~0", "~")
    if operation["op"] != "add" and key not in wanted:
        raise Conflict(f"The image has no property {key} to {operation['op']}.")
    if operation["op"] == "remove":
        if key in edits.FIELDS:
            raise Forbidden(f"An image's {key} cannot be removed.")
        del wanted[key]
    elif "value" in operation:
        wanted[key] = operation["value"]
    else:
        raise bad_field("value", f"given, to {operation['op']} {key}")


def _link(pairs: list[tuple[str, str]]) -> str:
    return f"{ALL}?{urlencode(pairs)}" if pairs else ALL


ROUTES = [
    # Any parameter is welcome: one that means nothing else names a property to match.
    Route("GET", ALL, "get_images", index, tolerant=True),
    Route("POST", ALL, "add_image", create, status=201, body=_CREATE),
    Route("GET", ONE, "get_image", show),
    Route("PATCH", ONE, "modify_image", update, body=_PATCH),
    Route("DELETE", ONE, "delete_image", delete, status=204),
    Route("PUT", ONE + "/tags/{tag}", "modify_image", add_tag, status=204),
    Route("DELETE", ONE + "/tags/{tag}", "modify_image", remove_tag, status=204),
    *(
        Route("POST", f"{ONE}/actions/{action}", action, partial(set_status, status), status=204)
        for action, status in (
            ("deactivate", ImageStatus.DEACTIVATED),
            ("reactivate", ImageStatus.ACTIVE),
        )
    ),
]
