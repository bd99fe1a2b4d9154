"""A server's metadata."""

from collections.abc import Callable

from msgspec.structs import replace

from conductor.api.compute.servers import labels
from conductor.api.compute.servers.lookup import named_server, read_named_server
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from conductor.quotas import default_limits
from hostler.ledger import quotas
from hostler.ledger import servers as server_labels
from hostler.ledger.session import Transaction
from hostler.model.errors import NotFound, bad_field
from hostler.model.hosts import FRESH_DISK_KEY
from hostler.model.quotas import allowance
from hostler.model.servers import Server

Metadata = dict[str, str]


def index(request: Request) -> Json:
    return {"metadata": read_named_server(request).labels.metadata}


def merge(request: Request) -> Json:
    return {"metadata": _change(request, lambda old: old | request.body["metadata"])}


def replace_all(request: Request) -> Json:
    return {"metadata": _change(request, lambda old: request.body["metadata"])}


def show(request: Request) -> Json:
    metadata = read_named_server(request).labels.metadata
    key = _key_in(request, metadata)
    return {"meta": {key: metadata[key]}}


def set_item(request: Request) -> Json:
    item = request.body["meta"]
    if list(item) != [request.path["key"]]:
        raise bad_field("meta", "one item, with the key that the path names")
    _change(request, lambda old: old | item)
    return {"meta": item}


def delete(request: Request) -> None:
    def without_item(old: Metadata) -> Metadata:
        unwanted = _key_in(request, old)
        return {key: value for key, value in old.items() if key != unwanted}

    _change(request, without_item)


def check_size(request: Request, tx: Transaction, server: Server, new: Metadata) -> None:
    if len(new) > labels.MOST_METADATA_ITEMS:
        raise bad_field("metadata", f"at most {labels.MOST_METADATA_ITEMS} items in all")
    if len(new) > len(server.labels.metadata):  # a lowered quota must not block tidying up
        limits = quotas.limits_on_user(
            tx, server.project_id, server.user_id, default_limits(request.conf)
        )
        allowance(limits, "metadata_items", 0, 1, len(new), len(new))


def _key_in(request: Request, metadata: Metadata) -> str:
    if request.path["key"] not in metadata:
        raise NotFound(f"The server has no metadata item {request.path['key']}.")
    return request.path["key"]


def _change(request: Request, change: Callable[[Metadata], Metadata]) -> Metadata:
    with request.ledger.transaction() as tx:
        server = named_server(request, tx)
        new = change(server.labels.metadata)
        if FRESH_DISK_KEY in new.keys() - server.labels.metadata.keys():
            request.require(f"{_RULE}:fresh_disk", server.project_id, server.user_id)
        check_size(request, tx, server, new)
        server_labels.save_labels(tx, replace(server, labels=replace(server.labels, metadata=new)))
    return new


_ALL, _ONE = "/servers/{server_id}/metadata", "/servers/{server_id}/metadata/{key}"
_RULE = "os_compute_api:server-metadata"
_MANY = fields.wrapped("metadata", labels.METADATA)
ROUTES = [
    Route("GET", _ALL, f"{_RULE}:index", index),
    Route("POST", _ALL, f"{_RULE}:create", merge, body=_MANY),
    Route("PUT", _ALL, f"{_RULE}:update_all", replace_all, body=_MANY),
    Route("GET", _ONE, f"{_RULE}:show", show),
    Route("PUT", _ONE, f"{_RULE}:update", set_item, body=fields.wrapped("meta", labels.METADATA)),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete, status=204),
]
