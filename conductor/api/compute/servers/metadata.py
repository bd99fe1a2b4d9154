"""A server's metadata and its tags."""

from collections.abc import Container
from functools import partial
from urllib.parse import quote

from conductor.api.compute.servers import labels
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.policy import MEMBER, READER, bound_by, family
from conductor.servers import operations as servers
from conductor.servers import queries
from hostler.model.errors import NotFound, bad_field


def show(request: Request, server_id: str, key: str | None = None) -> Json:
    metadata = queries.get(request, server_id).labels.metadata
    if key is None:
        return {"metadata": metadata}
    return {"meta": {key: metadata[_present("metadata item", key, metadata)]}}


def update(request: Request, server_id: str, merge: bool = False) -> Json:
    given = request.body["metadata"]
    new = servers.change_metadata(request, server_id, lambda old: old | given if merge else given)
    return {"metadata": new}


def set_item(request: Request, server_id: str, key: str) -> Json:
    item = request.body["meta"]
    if list(item) != [key]:
        raise bad_field("meta", "one item, with the key that the path names")
    servers.change_metadata(request, server_id, lambda old: old | item)
    return {"meta": item}


def delete_item(request: Request, server_id: str, key: str) -> None:
    def without_item(old: dict[str, str]) -> dict[str, str]:
        _present("metadata item", key, old)
        return {name: value for name, value in old.items() if name != key}

    servers.change_metadata(request, server_id, without_item)


def list_tags(request: Request, server_id: str) -> Json:
    return {"tags": queries.show(request, server_id).tags}


def replace_tags(request: Request, server_id: str) -> Json:
    servers.change_tags(request, server_id, lambda _: set(request.body["tags"]))
    return {"tags": sorted(set(request.body["tags"]))}


def delete_tags(request: Request, server_id: str) -> None:
    servers.change_tags(request, server_id, lambda _: set())


def check_tag(request: Request, server_id: str, tag: str) -> None:
    _present("tag", tag, queries.show(request, server_id).tags)


def add_tag(request: Request, server_id: str, tag: str) -> Reply:
    if "," in tag or not 0 < len(tag) <= labels.MOST_TAG_CHARACTERS:
        raise bad_field("tag", labels.TAG_FORM)
    if tag in servers.change_tags(request, server_id, lambda old: old | {tag}):
        return Reply(status=204)
    url = f"{request.service_url}/servers/{server_id.lower()}/tags/{quote(tag)}"
    return Reply(headers={"Location": url})


def delete_tag(request: Request, server_id: str, tag: str) -> None:
    servers.change_tags(request, server_id, lambda old: old - {_present("tag", tag, old)})


def _present(kind: str, name: str, names: Container[str]) -> str:
    if name not in names:
        raise NotFound(f"The server has no {kind} {name}.")
    return name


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
    Route("GET", _ITEMS, _rule("index", READER), show),
    Route("POST", _ITEMS, _rule("create", _MAY_MERGE), partial(update, merge=True), body=_MANY),
    Route("PUT", _ITEMS, _rule("update_all", _MAY_REPLACE), update, body=_MANY),
    Route("GET", _ITEM, _rule("show", READER), show),
    Route("PUT", _ITEM, _rule("update", MEMBER), set_item, body=_ONE),
    Route("DELETE", _ITEM, _rule("delete", MEMBER), delete_item, status=204),
    _tag_route("GET", _TAGS, _tag_rule("index", READER), list_tags),
    _tag_route("PUT", _TAGS, _tag_rule("update_all", _MAY_RETAG), replace_tags, body=_TAGS_BODY),
    _tag_route("DELETE", _TAGS, _tag_rule("delete_all", _MAY_UNTAG), delete_tags, status=204),
    _tag_route("GET", _TAG, _tag_rule("show", READER), check_tag, status=204),
    _tag_route("PUT", _TAG, _tag_rule("update", MEMBER), add_tag, status=201),
    _tag_route("DELETE", _TAG, _tag_rule("delete", MEMBER), delete_tag, status=204),
]
