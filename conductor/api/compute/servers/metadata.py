"""A server's metadata and its tags."""

from collections.abc import Container
from functools import partial
from urllib.parse import quote

from conductor.api.compute.metadata import Metadata, MetadataHandlers
from conductor.api.compute.servers import labels
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.policy import MEMBER, READER, bound_by, family
from conductor.servers import operations as servers
from conductor.servers import queries
from hostler.model.errors import NotFound, bad_field


def _metadata(request: Request, server_id: str) -> Metadata:
    return queries.get(request, server_id).labels.metadata


def list_tags(request: Request, server_id: str) -> Json:
    return {"tags": queries.show(request, server_id).tags}


def replace_tags(request: Request, server_id: str) -> Json:
    servers.change_tags(request, server_id, lambda _: set(request.body["tags"]))
    return {"tags": sorted(set(request.body["tags"]))}


def delete_tags(request: Request, server_id: str) -> None:
    servers.change_tags(request, server_id, lambda _: set())


def check_tag(request: Request, server_id: str, tag: str) -> None:
    _present(tag, queries.show(request, server_id).tags)


def add_tag(request: Request, server_id: str, tag: str) -> Reply:
    if "," in tag or not 0 < len(tag) <= labels.MOST_TAG_CHARACTERS:
        raise bad_field("tag", labels.TAG_FORM)
    if tag in servers.change_tags(request, server_id, lambda old: old | {tag}):
        return Reply(status=204)
    url = f"{request.service_url}/servers/{server_id.lower()}/tags/{quote(tag)}"
    return Reply(headers={"Location": url})


def delete_tag(request: Request, server_id: str, tag: str) -> None:
    servers.change_tags(request, server_id, lambda old: old - {_present(tag, old)})


def _present(tag: str, tags: Container[str]) -> str:
    if tag not in tags:
        raise NotFound(f"The server has no tag {tag}.")
    return tag


_items = MetadataHandlers("server", _metadata, servers.change_metadata)
_rule, _tag_rule = family("os_compute_api:server-metadata"), family("os_compute_api:os-server-tags")
_MAY_MERGE = bound_by(MEMBER, "server-metadata:update")
_MAY_REPLACE = bound_by(MEMBER, *(f"server-metadata:{x}" for x in ("create", "update", "delete")))
_MAY_RETAG = bound_by(MEMBER, "os-server-tags:update", "os-server-tags:delete")
_MAY_UNTAG = bound_by(MEMBER, "os-server-tags:delete")
_ITEMS, _ITEM = "/servers/{server_id}/metadata", "/servers/{server_id}/metadata/{key}"
_TAGS, _TAG = "/servers/{server_id}/tags", "/servers/{server_id}/tags/{tag}"
_MANY, _ONE = fields.wrapped("metadata", labels.METADATA), fields.wrapped("meta", labels.METADATA)
_TAGS_BODY = fields.wrapped("tags", labels.TAGS)
_tag_route = partial(Route, since=26)

ROUTES = [
    Route("GET", _ITEMS, _rule("index", READER), _items.show),
    Route("POST", _ITEMS, _rule("create", _MAY_MERGE), _items.merge, body=_MANY),
    Route("PUT", _ITEMS, _rule("update_all", _MAY_REPLACE), _items.replace, body=_MANY),
    Route("GET", _ITEM, _rule("show", READER), _items.show),
    Route("PUT", _ITEM, _rule("update", MEMBER), _items.set_item, body=_ONE),
    Route("DELETE", _ITEM, _rule("delete", MEMBER), _items.delete_item, status=204),
    _tag_route("GET", _TAGS, _tag_rule("index", READER), list_tags),
    _tag_route("PUT", _TAGS, _tag_rule("update_all", _MAY_RETAG), replace_tags, body=_TAGS_BODY),
    _tag_route("DELETE", _TAGS, _tag_rule("delete_all", _MAY_UNTAG), delete_tags, status=204),
    _tag_route("GET", _TAG, _tag_rule("show", READER), check_tag, status=204),
    _tag_route("PUT", _TAG, _tag_rule("update", MEMBER), add_tag, status=201),
    _tag_route("DELETE", _TAG, _tag_rule("delete", MEMBER), delete_tag, status=204),
]
