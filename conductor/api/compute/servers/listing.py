"""Lists of servers."""

from conductor.api.compute.servers import filters, views
from conductor.api.framework import paging, wire
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger.servers import search as server_search


def index(request: Request) -> Json:
    with request.ledger.read() as db:
        entries = (
            (id_, {"id": id_, "name": name, "links": wire.links(request, "servers", id_)})
            for id_, name in server_search.find_names(db, filters.search_for(request, db))
        )
        return paging.listing(request, "servers", entries)


def detail(request: Request) -> Json:
    with request.ledger.read() as db:
        found = server_search.find(db, filters.search_for(request, db))
        return paging.listing(request, "servers", paging.by_id(views.details(request, db, found)))


_RULE = "os_compute_api:servers"
ROUTES = [
    Route("GET", "/servers", f"{_RULE}:index", index, query=filters.parameters),
    Route("GET", "/servers/detail", f"{_RULE}:detail", detail, query=filters.parameters),
]
