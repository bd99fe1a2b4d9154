"""Reading projects, users, roles and the one domain."""

from conductor.api.call import Call, Json
from conductor.api.identity import views
from conductor.api.routes import Route
from hostler.ledger import accounts
from hostler.model.accounts import ROLES
from hostler.model.errors import NotFound

_FILTERS = ("name", "domain_id", "enabled")


def list_projects(call: Call) -> Json:
    with call.ledger.read() as db:
        found = accounts.find_projects(db)
    return _filtered(call, "projects", [views.project(call, project) for project in found])


def list_projects_of_user(call: Call) -> Json:
    user_id = call.path.get("user_id", call.caller.user_id)
    call.require(call.rule, user_id=user_id)
    with call.ledger.read() as db:
        _only("user", user_id, [views.user(call, u) for u in accounts.find_users(db, id=user_id)])
        granted = accounts.roles_of(db, user_id)
        found = [project for project in accounts.find_projects(db) if project.id in granted]
    return _filtered(call, "projects", [views.project(call, project) for project in found])


def show_project(call: Call) -> Json:
    project_id = call.path["project_id"]
    call.require(call.rule, project_id)
    with call.ledger.read() as db:
        found = accounts.find_projects(db, id=project_id)
    return _only("project", project_id, [views.project(call, project) for project in found])


def list_users(call: Call) -> Json:
    with call.ledger.read() as db:
        found = accounts.find_users(db)
    return _filtered(call, "users", [views.user(call, user) for user in found])


def show_user(call: Call) -> Json:
    user_id = call.path["user_id"]
    call.require(call.rule, user_id=user_id)
    with call.ledger.read() as db:
        found = accounts.find_users(db, id=user_id)
    return _only("user", user_id, [views.user(call, user) for user in found])


def list_roles(call: Call) -> Json:
    return _filtered(call, "roles", [views.role(call, name) for name in ROLES])


def show_role(call: Call) -> Json:
    return _only("role", call.path["role_id"], [views.role(call, name) for name in ROLES])


def list_domains(call: Call) -> Json:
    return _filtered(call, "domains", [views.domain(call)])


def show_domain(call: Call) -> Json:
    return _only("domain", call.path["domain_id"], [views.domain(call)])


def _filtered(call: Call, key: str, items: list[Json]) -> Json:
    for name in _FILTERS:
        wanted = call.query.flag(name) if name == "enabled" else call.query.text(name)
        if wanted is not None:
            items = [item for item in items if item[name] == wanted]
    return views.listing(call, key, items)


def _only(kind: str, item_id: str, items: list[Json]) -> Json:
    for item in items:
        if item["id"] == item_id:
            return {kind: item}
    raise NotFound(f"Could not find {kind}: {item_id}.")


ROUTES = [
    Route("GET", "/v3/auth/projects", "identity:get_auth_projects", list_projects_of_user),
    Route("GET", "/v3/projects", "identity:list_projects", list_projects, query=_FILTERS),
    Route("GET", "/v3/projects/{project_id}", "identity:get_project", show_project),
    Route("GET", "/v3/users", "identity:list_users", list_users, query=_FILTERS),
    Route("GET", "/v3/users/{user_id}", "identity:get_user", show_user),
    Route(
        "GET",
        "/v3/users/{user_id}/projects",
        "identity:list_user_projects",
        list_projects_of_user,
        query=_FILTERS,
    ),
    Route("GET", "/v3/roles", "identity:list_roles", list_roles, query=["name", "domain_id"]),
    Route("GET", "/v3/roles/{role_id}", "identity:get_role", show_role),
    Route("GET", "/v3/domains", "identity:list_domains", list_domains, query=["name", "enabled"]),
    Route("GET", "/v3/domains/{domain_id}", "identity:get_domain", show_domain),
]
