"""Which user has which role in which project."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from conductor.api.framework import paging, request_log
from conductor.api.framework.routes import ANY, Json, Request, Route
from conductor.api.identity import views
from conductor.api.identity.changes import changing
from conductor.api.identity.listings import paged
from conductor.api.identity.lookup import all_roles, named_project, named_role, named_user
from hostler.ledger import identity
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, NotFound
from hostler.model.identity import Grant, with_implied
from hostler.runtime import timeslice

MOST_ROLES = 16  # of one user in one project: a token carries them all

# Any other could give a manager more than it has: a policy file may name custom roles.
_PLAIN_ROLES = ("member", "reader")
_PAIRS_AT_ONCE = 500
_FILTERS = {"user.id": "user_id", "scope.project.id": "project_id"}
_NOT_GRANTED = "The user has not been given that role in that project."


def index(request: Request) -> Json:
    wanted = {
        field: value
        for name, field in _FILTERS.items()
        if (value := request.query.text(name)) is not None
    }
    request.require(request.rule, wanted.get("project_id", ANY), wanted.get("user_id", ANY))
    with request.ledger.snapshot() as db:
        return paged(request, "role_assignments", _entries(request, db, wanted))


def _entries(request: Request, db: Reader, wanted: dict[str, str]) -> Iterator[paging.Entry]:
    """A marker is a project, a user and a role. The list goes on with that pair's other roles."""
    project_id, user_id, role = [*(request.query.text("marker") or "").split("/", 2), "", ""][:3]
    grants = identity.find_grants(db, user_id=user_id, project_id=project_id)
    if any(wanted[field] != getattr(each, field) for each in grants for field in wanted):
        grants = []
    shown = [grant for grant in _as_asked(request, grants) if grant.role > role]
    with_names, role_id = request.query.flag("include_names"), request.query.text("role.id")
    while True:
        names = identity.names_in(db, shown) if with_names else {}
        for grant in shown:
            if role_id in (None, views.fixed_id(grant.role)):
                marker = f"{grant.project_id}/{grant.user_id}/{grant.role}"
                yield marker, views.assignment(request, grant, names)
        after = project_id, user_id
        if not (grants := identity.grants_after(db, after, _PAIRS_AT_ONCE, **wanted)):
            return
        user_id, project_id = grants[-1].user_id, grants[-1].project_id
        shown = _as_asked(request, grants)
        timeslice.pause()


def _as_asked(request: Request, grants: list[Grant]) -> list[Grant]:
    """Each pair's roles are in Python's order, since a marker is compared here."""
    grants = _with_implied(grants) if request.query.flag("effective") else grants
    pairs = groupby(grants, attrgetter("user_id", "project_id"))
    return [grant for _, alike in pairs for grant in sorted(alike, key=attrgetter("role"))]


def index_of_user(request: Request) -> Json:
    with request.ledger.read() as db:
        held = {grant.role for grant in identity.find_grants(db, **_owner(request, db))}
        roles = [views.role(request, role) for role in all_roles(db) if role.name in held]
    return views.listing(request, "roles", roles)


def check(request: Request) -> None:
    with request.ledger.read() as db:
        if not identity.find_grants(db, **_owner(request, db), role=named_role(request, db).name):
            raise NotFound(_NOT_GRANTED)


def add(request: Request) -> None:
    with changing(request) as tx:
        owner = _owner(request, tx)
        identity.grant(tx, **owner, role=_role_to_change(request, tx))
        if len(identity.find_grants(tx, **owner)) > MOST_ROLES:
            raise Conflict(f"A user may have {MOST_ROLES} roles at most in one project.")


def remove(request: Request) -> None:
    with changing(request) as tx:
        if not identity.remove_grants(tx, **_owner(request, tx), role=_role_to_change(request, tx)):
            raise NotFound(_NOT_GRANTED)


def _role_to_change(request: Request, db: Reader) -> str:
    role = named_role(request, db).name
    request_log.note(request, role=role)
    if role not in _PLAIN_ROLES:
        request.require(
            f"{request.rule}:any_role", request.path["project_id"], request.path["user_id"]
        )
    return role


def _owner(request: Request, db: Reader) -> dict[str, str]:
    return {"project_id": named_project(request, db).id, "user_id": named_user(request, db).id}


def _with_implied(grants: list[Grant]) -> list[Grant]:
    implied = (
        replace(grant, id=0, role=role)
        for grant in grants
        for role in sorted(with_implied([grant.role]))
    )
    return list(dict.fromkeys(implied))


_ALL = "/v3/projects/{project_id}/users/{user_id}/roles"
_ONE = f"{_ALL}/{{role_id}}"
_QUERY = (*_FILTERS, "role.id", "effective", "include_names", "marker")

ROUTES = [
    Route("GET", "/v3/role_assignments", "identity:list_role_assignments", index, query=_QUERY),
    Route("GET", _ALL, "identity:list_grants", index_of_user),
    Route("GET", _ONE, "identity:check_grant", check, status=204),
    Route("HEAD", _ONE, "identity:check_grant", check, status=204),
    Route("PUT", _ONE, "identity:create_grant", add, status=204),
    Route("DELETE", _ONE, "identity:revoke_grant", remove, status=204),
]
