"""A project's auto-allocated topology."""

from conductor.api.framework.query import check_choice
from conductor.api.framework.routes import Json, Request, Route
from conductor.networking import auto_allocation
from conductor.policy import MEMBER, define


def show(request: Request, project_id: str) -> Json:
    project_id = _own_if_none(request, project_id)
    if field := request.query.text("fields"):
        check_choice("fields", field, ["dry-run"])
        auto_allocation.check(request, project_id)
    id_ = "dry-run=pass" if field else auto_allocation.network_id(request, project_id)
    view = {"id": id_, "project_id": project_id, "tenant_id": project_id}
    return {"auto_allocated_topology": view}


def delete(request: Request, project_id: str) -> None:
    auto_allocation.delete(request, _own_if_none(request, project_id))


def _own_if_none(request: Request, project_id: str) -> str:
    """Clients that do not know their project's id send this word."""
    return request.caller.project_id if project_id == "None" else project_id


_PATH = "/v2.0/auto-allocated-topology/{project_id}"

ROUTES = [
    Route("GET", _PATH, auto_allocation.SHOW_RULE, show, query=["fields"]),
    Route("DELETE", _PATH, define("delete_auto_allocated_topology", MEMBER), delete, status=204),
]
