"""Images, to list and to show."""

from operator import itemgetter
from urllib.parse import urlencode

from conductor.api import paging, wire
from conductor.api.call import Call, Json
from conductor.api.image import search
from conductor.api.routes import Route
from hostler.ledger import images
from hostler.model.errors import NotFound
from hostler.model.images import Image

_ALL = "/v2/images"


def index(call: Call) -> Json:
    with call.ledger.read() as db:
        visible = images.visible_to(db, None if call.is_admin else call.caller.project_id)
    found = search.select(call.query, [_view(image) for image in visible])
    page = paging.page_of(call, found, itemgetter("id"))
    pairs = [pair for pair in call.query.pairs if pair[0] != "marker"]
    body = {"images": page, "schema": "/v2/schemas/images", "first": _link(pairs)}
    if page and page[-1] is not found[-1]:
        body["next"] = _link([*pairs, ("marker", page[-1]["id"])])
    return body


def show(call: Call) -> Json:
    image_id = call.path["image_id"]
    with call.ledger.read() as db:
        image = images.get_many(db, [image_id]).get(image_id)
    if image is None or not (
        image.public or image.project_id == call.caller.project_id or call.is_admin
    ):
        raise NotFound(f"Image {image_id} could not be found.")
    return _view(image)


def _link(pairs: list[tuple[str, str]]) -> str:
    return f"{_ALL}?{urlencode(pairs)}" if pairs else _ALL


def _view(image: Image) -> Json:
    created_at = wire.iso_time(image.created_at)
    return {
        **image.properties,
        "id": image.id,
        "name": image.name,
        "status": "active",
        "visibility": "public" if image.public else "private",
        "owner": image.project_id,
        "protected": False,
        "os_hidden": False,
        "tags": [],
        "disk_format": image.disk_format,
        "container_format": image.container_format,
        "min_disk": image.min_disk_gb,
        "min_ram": image.min_memory_mb,
        # The ledger holds an image's record, and not its bytes.
        **dict.fromkeys(("size", "virtual_size", "checksum", "os_hash_algo", "os_hash_value")),
        "created_at": created_at,
        "updated_at": created_at,
        "self": f"{_ALL}/{image.id}",
        "file": f"{_ALL}/{image.id}/file",
        "schema": "/v2/schemas/image",
    }


ROUTES = [
    # Any parameter is welcome: one that means nothing else names a property to match.
    Route("GET", _ALL, "get_images", index, tolerant=True),
    Route("GET", _ALL + "/{image_id}", "get_image", show),
]
