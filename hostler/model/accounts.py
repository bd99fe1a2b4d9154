"""Projects, users and roles."""

from collections.abc import Iterable

from msgspec import Struct

ROLES = ("admin", "member", "reader")  # each implies those after it


class Project(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    description: str = ""
    enabled: bool = True


class User(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    password_hash: str | None = None
    default_project_id: str | None = None
    description: str | None = None
    email: str | None = None
    enabled: bool = True


def with_implied(roles: Iterable[str]) -> frozenset[str]:
    return frozenset(implied for role in roles for implied in ROLES[ROLES.index(role) :])
