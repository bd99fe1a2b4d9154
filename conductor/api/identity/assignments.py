"""Which user has which role in which project."""

from msgspec.structs import replace

from conductor.api.call import ANY, Call, Json
from conductor.api.identity import views
from conductor.api.identity.changes import changing
from conductor.api.identity.lookup import all_roles, named_project, named_role, named_user
from conductor.api.routes import Route
from hostler.ledger import accounts
from hostler.ledger.session import Reader
from hostler.model.accounts import Grant, with_implied
from hostler.model.errors import Conflict, NotFound

MOST_ROLES = 16  # of one user in one project: a token carries them all

# Any other could give a manager more than it has: a policy file may name custom roles.
_PLAIN_ROLES = ("member", "reader")
_FILTERS = {"user.id": "user_id", "scope.project.id": "project_id"}
_NOT_GRANTED = "The user has not been given that role in that project."


def index(call: Call) -> Json:
    wanted = {
        field: value
        for name, field in _FILTERS.items()
        if (value := call.query.text(name)) is not None
    }
    call.require(call.rule, wanted.get("project_id", ANY), wanted.get("user_id", ANY))
    names: dict[str, str] = {}
    with call.ledger.snapshot() as db:
        grants = accounts.find_grants(db, **wanted)
        if call.query.flag("include_names"):
            names |= {project.id: project.name for project in accounts.find_projects(db)}
            names |= {user.id: user.name for user in accounts.find_users(db)}
    if call.query.flag("effective"):
        grants = _with_implied(grants)
    if (role_id := call.query.text("role.id")) is not None:
        grants = [grant for grant in grants if views.fixed_id(grant.role) == role_id]
    shown = [views.assignment(call, grant, names) for grant in grants]
    return views.listing(call, "role_assignments", shown)


def index_of_user(call: Call) -> Json:
    with call.ledger.read() as db:
        held = {grant.role for grant in accounts.find_grants(db, **_owner(call, db))}
        roles = [views.role(call, role) for role in all_roles(db) if role.name in held]
    return views.listing(call, "roles", roles)


def check(call: Call) -> None:
    with call.ledger.read() as db:
        if not accounts.find_grants(db, **_owner(call, db), role=named_role(call, db).name):
            raise NotFound(_NOT_GRANTED)


def add(call: Call) -> None:
    with changing(call) as tx:
        owner = _owner(call, tx)
        accounts.grant(tx, **owner, role=_role_to_change(call, tx))
        if len(accounts.find_grants(tx, **owner)) > MOST_ROLES:
            raise Conflict(f"A user may have {MOST_ROLES} roles at most in one project.")


def remove(call: Call) -> None:
    with changing(call) as tx:
        if not accounts.remove_grants(tx, **_owner(call, tx), role=_role_to_change(call, tx)):
            raise NotFound(_NOT_GRANTED)


def _role_to_change(call: Call, db: Reader) -> str:
    role = named_role(call, db).name
    if role not in _PLAIN_ROLES:
        call.require(f"{call.rule}:any_role", call.path["project_id"], call.path["user_id"])
    return role


def _owner(call: Call, db: Reader) -> dict[str, str]:
    return {"project_id": named_project(call, db).id, "user_id": named_user(call, db).id}


def _with_implied(grants: list[Grant]) -> list[Grant]:
    implied = (
        replace(grant, id=0, role=role)
        for grant in grants
        for role in sorted(with_implied([grant.role]))
    )
    return list(dict.fromkeys(implied))


_ALL = "/v3/projects/{project_id}/users/{user_id}/roles"
_ONE = f"{_ALL}/{{role_id}}"
_QUERY = (*_FILTERS, "role.id", "effective", "include_names")

ROUTES = [
    Route("GET", "/v3/role_assignments", "identity:list_role_assignments", index, query=_QUERY),
    Route("GET", _ALL, "identity:list_grants", index_of_user),
    Route("GET", _ONE, "identity:check_grant", check, status=204),
    Route("HEAD", _ONE, "identity:check_grant", check, status=204),
    Route("PUT", _ONE, "identity:create_grant", add, status=204),
    Route("DELETE", _ONE, "identity:revoke_grant", remove, status=204),
]
