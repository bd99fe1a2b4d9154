"""Projects, users and roles."""

from collections.abc import Iterable

from msgspec import Struct

ROLES = ("admin", "manager", "member", "reader")  # built in; each implies those after it


class Project(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    description: str = ""
    enabled: bool = True
    epoch: int = 0  # advancing it ends the project's tokens


class User(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    password_hash: str | None = None
    default_project_id: str | None = None
    description: str | None = None
    email: str | None = None
    enabled: bool = True
    epoch: int = 0  # advancing it ends the user's tokens


class Role(Struct, frozen=True, kw_only=True):
    """One that an operator has made, for policy rules to name."""

    id: str
    name: str
    description: str | None = None


class Grant(Struct, frozen=True, kw_only=True):
    id: int  # new each time, so that granting a role again revives no token
    user_id: str
    project_id: str
    role: str


def with_implied(roles: Iterable[str]) -> frozenset[str]:
    return frozenset(
        implied
        for role in roles
        for implied in (ROLES[ROLES.index(role) :] if role in ROLES else (role,))
    )
