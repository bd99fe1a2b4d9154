"""A server's tags."""

from urllib.parse import quote

from conductor.api.compute.servers import labels
from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Reply, Request, Route
from hostler.ledger import servers as server_labels
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, bad_field


def index(request: Request) -> Json:
    with request.ledger.read() as db:
        return {"tags": _tags(request, db)[1]}


def replace_all(request: Request) -> Json:
    with request.ledger.transaction() as tx:
        server_labels.set_tags(tx, named_server(request, tx).id, request.body["tags"])
    return {"tags": sorted(set(request.body["tags"]))}


def delete_all(request: Request) -> None:
    with request.ledger.transaction() as tx:
        server_labels.set_tags(tx, named_server(request, tx).id, ())


def check(request: Request) -> None:
    _tag_in(request, index(request)["tags"])


def add(request: Request) -> Reply:
    tag = request.path["tag"]
    if "," in tag or not 0 < len(tag) <= labels.MOST_TAG_CHARACTERS:
        raise bad_field("tag", labels.TAG_FORM)
    with request.ledger.transaction() as tx:
        server_id, tags = _tags(request, tx)
        if tag in tags:
            return Reply(status=204)
        if len(tags) >= labels.MOST_TAGS:
            raise bad_field("tag", f"one of at most {labels.MOST_TAGS} on the server")
        server_labels.set_tags(tx, server_id, [*tags, tag])
    return Reply(
        headers={"Location": f"{request.service_url}/servers/{server_id}/tags/{quote(tag)}"}
    )


def delete(request: Request) -> None:
    with request.ledger.transaction() as tx:
        server_id, tags = _tags(request, tx)
        server_labels.set_tags(tx, server_id, set(tags) - {_tag_in(request, tags)})


def _tags(request: Request, db: Reader) -> tuple[str, list[str]]:
    server_id = named_server(request, db).id
    return server_id, server_labels.tags_of(db, [server_id])[server_id]


def _tag_in(request: Request, tags: list[str]) -> str:
    if request.path["tag"] not in tags:
        raise NotFound(f"The server has no tag {request.path['tag']}.")
    return request.path["tag"]


_ALL, _ONE = "/servers/{server_id}/tags", "/servers/{server_id}/tags/{tag}"
_RULE = "os_compute_api:os-server-tags"
_TAGS = fields.wrapped("tags", labels.TAGS)
ROUTES = [
    Route("GET", _ALL, f"{_RULE}:index", index, since=26),
    Route("PUT", _ALL, f"{_RULE}:update_all", replace_all, since=26, body=_TAGS),
    Route("DELETE", _ALL, f"{_RULE}:delete_all", delete_all, since=26, status=204),
    Route("GET", _ONE, f"{_RULE}:show", check, since=26, status=204),
    Route("PUT", _ONE, f"{_RULE}:update", add, since=26, status=201),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete, since=26, status=204),
]
