"""The one domain."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.api.identity import views
from conductor.api.identity.listings import filtered
from hostler.model.errors import NotFound


def index(request: Request) -> Json:
    return filtered(request, "domains", [views.domain(request)])


def show(request: Request) -> Json:
    if request.path["domain_id"] != views.DOMAIN["id"]:
        raise NotFound(f"Could not find domain: {request.path['domain_id']}.")
    return {"domain": views.domain(request)}


ROUTES = [
    Route("GET", "/v3/domains", "identity:list_domains", index, query=["name", "enabled"]),
    Route("GET", "/v3/domains/{domain_id}", "identity:get_domain", show),
]
