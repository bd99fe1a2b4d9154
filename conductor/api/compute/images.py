"""Images as the Compute API's early microversions show them, under the Image API's rules."""

from collections.abc import Callable
from functools import partial

from conductor.api.compute.metadata import Metadata, MetadataHandlers
from conductor.api.framework import fields, paging, wire
from conductor.api.framework.query import Query
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.image.images import (
    DELETE_RULE,
    LIST_RULE,
    MODIFY_RULE,
    SHOW_RULE,
    with_properties,
)
from conductor.images import operations as images
from hostler.model.images import Image, ImageStatus
from hostler.model.searches import ImageSearch, Range
from hostler.model.text.times import iso_time

# Each with its progress in percent.
_STATUSES = {
    ImageStatus.QUEUED: ("SAVING", 25),
    ImageStatus.SAVING: ("SAVING", 50),
    ImageStatus.ACTIVE: ("ACTIVE", 100),
    ImageStatus.DEACTIVATED: ("UNKNOWN", 0),
}
_FILTERS = ("name", "status", "server", "type", "minDisk", "minRam", "changes-since")


def index(view: Callable[[Request, Image], Json], request: Request) -> Json:
    with images.search(request, _search(request.query), request.query.text("marker")) as found:
        return paging.listing(request, "images", paging.by_id(view(request, i) for i in found))


def show(request: Request, image_id: str) -> Json:
    return {"image": _detail(request, images.get(request, image_id))}


def _search(query: Query) -> ImageSearch:
    search = ImageSearch(choices=[("hidden", [False])], order=[("created_at", True), ("id", True)])
    if (name := query.text("name")) is not None:
        search.choices.append(("name", [name]))
    if status := query.text("status"):
        meant = [each for each, (shown, _) in _STATUSES.items() if shown == status.upper()]
        search.choices.append(("status", meant))
    if server := query.text("server"):  # its id, or its URL
        search.properties.append(("instance_uuid", server.rpartition("/")[2]))
    if kind := query.text("type"):
        search.properties.append(("image_type", kind))
    for parameter, field in (("minDisk", "min_disk_gb"), ("minRam", "min_memory_mb")):
        if least := query.integer(parameter):
            search.ranges.append(Range(field, least))
    if (since := query.time("changes-since")) is not None:
        search.ranges.append(Range("updated_at", since))
    return search


def _brief(request: Request, image: Image) -> Json:
    alternate = {
        "rel": "alternate",
        "type": "application/vnd.openstack.image",
        "href": f"{request.base_url}/image/v2/images/{wire.in_url(image.id)}",
    }
    links = [*wire.links(request, "images", wire.in_url(image.id)), alternate]
    return {"id": image.id, "name": image.name, "links": links}


def _detail(request: Request, image: Image) -> Json:
    status, progress = _STATUSES[image.status]
    view = _brief(request, image) | {
        "status": status,
        "progress": progress,
        "created": iso_time(image.created_at),
        "updated": iso_time(image.updated_at or image.created_at),
        "minDisk": image.min_disk_gb,
        "minRam": image.min_memory_mb,
        "metadata": image.properties,
        "OS-EXT-IMG-SIZE:size": image.data and image.data.size,
    }
    if server_id := image.properties.get("instance_uuid"):
        links = wire.links(request, "servers", wire.in_url(server_id))
        view["server"] = {"id": server_id, "links": links}
    return view


def _properties(request: Request, image_id: str) -> Metadata:
    return images.get(request, image_id).properties


def _change(request: Request, image_id: str, change: Callable[[Metadata], Metadata]) -> Metadata:
    def edited(image: Image) -> Image:
        return with_properties(image, change(image.properties))

    return images.update(request, image_id, edited).properties


_items = MetadataHandlers("image", _properties, _change)
_ONE = "/images/{image_id}"
_ITEMS, _ITEM = f"{_ONE}/metadata", _ONE + "/metadata/{key}"
_METADATA = fields.mapping(fields.text(1), fields.text(), images.MOST_PROPERTIES)
_MANY, _SINGLE = fields.wrapped("metadata", _METADATA), fields.wrapped("meta", _METADATA)
_route, _metadata_route = partial(Route, until=35), partial(Route, until=38)
_list = partial(_route, query=(*_FILTERS, *paging.PARAMETERS), tolerant=True)

ROUTES = [
    _list("GET", "/images", LIST_RULE, partial(index, _brief)),
    _list("GET", "/images/detail", LIST_RULE, partial(index, _detail)),
    _route("GET", _ONE, SHOW_RULE, show),
    _route("DELETE", _ONE, DELETE_RULE, images.delete, status=204),
    _metadata_route("GET", _ITEMS, SHOW_RULE, _items.show),
    _metadata_route("POST", _ITEMS, MODIFY_RULE, _items.merge, body=_MANY),
    _metadata_route("PUT", _ITEMS, MODIFY_RULE, _items.replace, body=_MANY),
    _metadata_route("GET", _ITEM, SHOW_RULE, _items.show),
    _metadata_route("PUT", _ITEM, MODIFY_RULE, _items.set_item, body=_SINGLE),
    _metadata_route("DELETE", _ITEM, MODIFY_RULE, _items.delete_item, status=204),
]
