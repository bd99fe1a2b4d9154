"""The one domain."""

from conductor.api.framework.request import Json, Request
from conductor.api.framework.routes import Route
from conductor.api.identity import views
from conductor.api.identity.listings import filtered
from hostler.model.errors import NotFound


def index(call: Request) -> Json:
    return filtered(call, "domains", [views.domain(call)])


def show(call: Request) -> Json:
    if call.path["domain_id"] != views.DOMAIN["id"]:
        raise NotFound(f"Could not find domain: {call.path['domain_id']}.")
    return {"domain": views.domain(call)}


ROUTES = [
    Route("GET", "/v3/domains", "identity:list_domains", index, query=["name", "enabled"]),
    Route("GET", "/v3/domains/{domain_id}", "identity:get_domain", show),
]
