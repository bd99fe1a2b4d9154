"""Who is asking."""

from msgspec import Struct


class Caller(Struct, frozen=True):
    user_id: str
    project_id: str
    roles: frozenset[str]  # with the roles that they imply
    request_id: str
