"""Secrets with which programs act for a user, in one project and with some of the user's roles."""

from msgspec import Struct


class AccessRule(Struct, frozen=True, kw_only=True):
    """A kind of request that a credential may make. It is its user's, and never changes."""

    id: str
    user_id: str
    service: str
    method: str
    path: str


class ApplicationCredential(Struct, frozen=True, kw_only=True):
    """It never changes, and its id is never used again."""

    id: str
    name: str
    user_id: str
    project_id: str
    roles: tuple[str, ...]  # sorted
    secret_hash: str
    description: str | None = None
    expires_at: float | None = None
    unrestricted: bool = False  # it may create and delete others
    access_rule_ids: tuple[str, ...] = ()  # with none, its roles alone limit it
