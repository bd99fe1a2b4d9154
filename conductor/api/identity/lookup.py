"""Finding the project, user or role that a path names."""

from conductor.api.framework.routes import Request
from conductor.api.identity.views import BUILT_IN_ROLES
from hostler.ledger import identity
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound
from hostler.model.identity import Project, Role, User


def named_project(request: Request, db: Reader) -> Project:
    project_id = request.path["project_id"]
    request.require(request.rule, project_id, request.path.get("user_id"))
    for project in identity.find_projects(db, id=project_id):
        return project
    raise NotFound(f"Could not find project: {project_id}.")


def named_user(request: Request, db: Reader) -> User:
    """The caller, if the path names none."""
    user_id = request.path.get("user_id", request.caller.user_id)
    request.require(request.rule, request.path.get("project_id"), user_id)
    for user in identity.find_users(db, id=user_id):
        return user
    raise NotFound(f"Could not find user: {user_id}.")


def named_role(request: Request, db: Reader) -> Role:
    for role in all_roles(db):
        if role.id == request.path["role_id"]:
            return role
    raise NotFound(f"Could not find role: {request.path['role_id']}.")


def all_roles(db: Reader) -> list[Role]:
    return [*BUILT_IN_ROLES, *identity.added_roles(db)]
