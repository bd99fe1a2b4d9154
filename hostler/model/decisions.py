"""What the scheduler decides, and why."""

from enum import StrEnum

from msgspec import Struct


class Outlook(StrEnum):
    NEVER = "never"  # not on this host as it is built, even if it were empty
    NOT_NOW = "not now"


class Reason(Struct, frozen=True):
    """Why one filter turns one host down. A code never changes its meaning."""

    code: str
    need: int | str
    supply: int | str
    outlook: Outlook


class Refusal(Struct, frozen=True, kw_only=True):
    message: str  # for the owner: no host name, and nothing of other projects
    detail: str  # for admins
    cause: Reason
    removed: dict[str, int] = {}  # hosts by filter; each counts under the first that refused it


class Decision(Struct, frozen=True):
    """The hosts of a request's first servers, in order. `refusal` speaks for the others."""

    hosts: tuple[str, ...]
    refusal: Refusal | None = None
