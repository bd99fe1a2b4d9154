"""Discovery, and images' records."""

import uuid
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

from msgspec.structs import replace

from conductor.api.framework import bodies, fields, paging
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.api.image.search import search_for
from conductor.images import operations as images
from conductor.policy import ADMIN, ANY_READER, MEMBER, PUBLIC, define
from hostler.model.errors import Conflict, Forbidden, Invalid, NotFound, bad_field
from hostler.model.images import DISK_FORMATS, Image, ImageStatus, Visibility
from hostler.model.text.times import iso_time

ALL = "/v2/images"
ONE = ALL + "/{image_id}"

MOST_TAGS = 128
MOST_VALUE_CHARACTERS = 4096  # each server keeps a copy of its image's properties

_WRITABLE = {
    "name": fields.nullable(fields.text()),
    "visibility": fields.choice(*Visibility),
    "owner": fields.nullable(fields.text(1, 64)),
    "protected": fields.BOOLEAN,
    "os_hidden": fields.BOOLEAN,
    "tags": fields.array(fields.text(1), MOST_TAGS),
    "disk_format": fields.nullable(fields.choice(*DISK_FORMATS)),
    "container_format": fields.nullable(fields.choice("bare")),
    "min_disk": fields.integer(),
    "min_ram": fields.integer(),
}
_check_fields = bodies.validator({"type": "object", "properties": _WRITABLE})

_CREATE = {
    "type": "object",
    "properties": {"id": fields.nullable(fields.UUID)},
    "description": "an object",
}
_OPS = ("add", "replace", "remove")
_OPERATION = fields.record(
    {
        "op": fields.choice(*_OPS),
        "path": fields.matching(
            r"/([^/~]|~[01])+", "a slash and the name of one field or property", most=511
        ),
        "value": {},
    },
    required=["op", "path"],
)
_PATCH = fields.array({"type": "object", "description": "an object"}, most=1000)
_check_patch = bodies.validator(_PATCH | {"items": _OPERATION})
_DRAFT_PATCH = "application/openstack-images-v2.0-json-patch"


def list_versions(request: Request) -> Json:
    links = [{"rel": "self", "href": f"{request.service_url}/v2/"}]
    return {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}


def index(request: Request) -> Json:
    wanted, most = search_for(request.query), paging.page_size(request)
    with images.search(request, wanted, request.query.text("marker")) as found:
        page, more = paging.fill_and_peek(paging.by_id(map(view, found)), most)
    pairs = [pair for pair in request.query.pairs if pair[0] != "marker"]
    body = {"images": page.items, "schema": "/v2/schemas/images", "first": _link(pairs)}
    return body | {"next": _link([*pairs, ("marker", page.last)])} if more else body


def show(request: Request, image_id: str) -> Json:
    return view(images.get(request, image_id))


def create(request: Request) -> Reply:
    image_id = (request.body.pop("id", None) or str(uuid.uuid4())).lower()
    image = images.create(request, image_id, partial(_edited, lambda new: new.update(request.body)))
    return Reply(view(image), {"Location": f"{request.service_url}{ALL}/{image.id}"})


def update(request: Request, image_id: str) -> Json:
    operations = request.body
    if request.environ.get("CONTENT_TYPE", "").startswith(_DRAFT_PATCH):
        operations = [_from_draft(operation) for operation in operations]
    _check_patch(operations)

    def patch(wanted: Json) -> None:
        for operation in operations:
            _apply(operation, wanted)

    return view(images.update(request, image_id, partial(_edited, patch)))


def add_tag(request: Request, image_id: str, tag: str) -> None:
    def add(wanted: Json) -> None:
        wanted["tags"] = list({*wanted["tags"], tag})

    images.update(request, image_id, partial(_edited, add))


def remove_tag(request: Request, image_id: str, tag: str) -> None:
    def remove(wanted: Json) -> None:
        if tag not in wanted["tags"]:
            raise NotFound(f"Image {image_id} has no tag {tag}.")
        wanted["tags"].remove(tag)

    images.update(request, image_id, partial(_edited, remove))


def view(image: Image) -> Json:
    data = image.data
    return {
        **image.properties,
        "id": image.id,
        "name": image.name,
        "status": image.status.value,
        "visibility": image.visibility.value,
        "owner": image.project_id,
        "protected": image.protected,
        "os_hidden": image.hidden,
        "tags": list(image.tags),
        "disk_format": image.disk_format,
        "container_format": image.container_format,
        "min_disk": image.min_disk_gb,
        "min_ram": image.min_memory_mb,
        "size": data and data.size,
        "virtual_size": data and data.virtual_size,
        "checksum": data and data.md5,
        "os_hash_algo": data and "sha512",
        "os_hash_value": data and data.sha512,
        "created_at": iso_time(image.created_at),
        "updated_at": iso_time(image.updated_at or image.created_at),
        "self": f"{ALL}/{image.id}",
        "file": f"{ALL}/{image.id}/file",
        "schema": "/v2/schemas/image",
    }


_FIELDS = frozenset(view(Image(id="", name=None))) | {"locations", "direct_url", "stores"}
_READ_ONLY = _FIELDS - _WRITABLE.keys()


def with_properties(image: Image, properties: dict[str, str]) -> Image:
    for key in properties.keys() & _FIELDS:
        raise Invalid(f"{key} is a field of an image, and so cannot name a property.")
    return replace(image, properties={key: _text(key, text) for key, text in properties.items()})


def _edited(change: Callable[[Json], None], image: Image) -> Image:
    """A create and an update both change the image's view, and pass the same checks."""
    before, wanted = view(image), view(image)
    change(wanted)
    _check_fields(wanted)
    for key, value in wanted.items():
        if key in _READ_ONLY and value != before.get(key):
            raise Forbidden(f"An image's {key} is read-only.")
    properties = {key: _text(key, value) for key, value in wanted.items() if key not in _FIELDS}
    return replace(
        image.with_visibility(Visibility(wanted["visibility"])),
        name=wanted["name"],
        project_id=wanted["owner"],
        protected=fields.is_true(wanted["protected"]),
        hidden=fields.is_true(wanted["os_hidden"]),
        tags=tuple(sorted(set(wanted["tags"]))),
        disk_format=wanted["disk_format"],
        container_format=wanted["container_format"],
        min_disk_gb=int(wanted["min_disk"]),
        min_memory_mb=int(wanted["min_ram"]),
        properties=properties,
    )


def _text(key: str, value: object) -> str:
    """The SDK sends the properties that it knows as numbers or booleans."""
    if not 0 < len(key) <= 255:
        raise Invalid("The name of an image's property must have 1 to 255 characters.")
    if not isinstance(value, str | int) or len(str(value)) > MOST_VALUE_CHARACTERS:
        raise bad_field(key, f"a string of at most {MOST_VALUE_CHARACTERS} characters")
    return str(value)


def _from_draft(operation: Json) -> Json:
    """An early draft of JSON Patch wrote `{"add": PATH}` for `{"op": "add", "path": PATH}`."""
    for op in _OPS:
        if op in operation:
            rest = {key: value for key, value in operation.items() if key != op}
            return rest | {"op": op, "path": operation[op]}
    return operation


def _apply(operation: Json, wanted: Json) -> None:
    key = operation["path"][1:].replace("~1", "/").replace("~0", "~")
    if operation["op"] != "add" and key not in wanted:
        raise Conflict(f"The image has no property {key} to {operation['op']}.")
    if operation["op"] == "remove":
        if key in _FIELDS:
            raise Forbidden(f"An image's {key} cannot be removed.")
        del wanted[key]
    elif "value" in operation:
        wanted[key] = operation["value"]
    else:
        raise bad_field("value", f"given, to {operation['op']} {key}")


def _link(pairs: list[tuple[str, str]]) -> str:
    return f"{ALL}?{urlencode(pairs)}" if pairs else ALL


LIST_RULE, SHOW_RULE = define("get_images", ANY_READER), define("get_image", ANY_READER)
MODIFY_RULE, DELETE_RULE = define("modify_image", MEMBER), define("delete_image", MEMBER)

ROUTES = [
    Route("GET", "", PUBLIC, list_versions, status=300),
    Route("GET", "/versions", PUBLIC, list_versions),
    # Any parameter is welcome: one that means nothing else names a property to match.
    Route("GET", ALL, LIST_RULE, index, tolerant=True),
    Route("POST", ALL, define("add_image", MEMBER), create, status=201, body=_CREATE),
    Route("GET", ONE, SHOW_RULE, show),
    Route("PATCH", ONE, MODIFY_RULE, update, body=_PATCH),
    Route("DELETE", ONE, DELETE_RULE, images.delete, status=204),
    Route("PUT", ONE + "/tags/{tag}", MODIFY_RULE, add_tag, status=204),
    Route("DELETE", ONE + "/tags/{tag}", MODIFY_RULE, remove_tag, status=204),
    *(
        Route("POST", f"{ONE}/actions/{name}", define(name, ADMIN), handler, status=204)
        for name, handler in (
            ("deactivate", partial(images.set_status, ImageStatus.DEACTIVATED)),
            ("reactivate", partial(images.set_status, ImageStatus.ACTIVE)),
        )
    ),
]
