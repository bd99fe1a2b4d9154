"""Projects, users, their groups and roles, who is asking, and how logging in has gone."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

_RANKS = ("admin", "manager", "member", "reader")  # each implies those after it
ROLES = (*_RANKS, "service")  # built in


class Project(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    description: str = ""
    enabled: bool = True
    epoch: int = 0  # advancing it ends the project's tokens
    tags: tuple[str, ...] = ()  # sorted


class User(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    password_hash: str | None = None
    default_project_id: str | None = None
    description: str | None = None
    email: str | None = None
    enabled: bool = True
    epoch: int = 0  # advancing it ends the user's tokens


class UserGroup(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    description: str = ""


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


class Assignment(NamedTuple):
    project_id: str
    holder_id: str  # a user's, or the group's
    role: str
    group_id: str  # of the group that it was given to; empty if it was given to the user
    grant_id: int
    membership_id: int

    @property
    def id(self) -> int:
        """What a token rests on. It is another once the grant or the membership is made anew."""
        return self.grant_id ^ self.membership_id


def with_implied(roles: Iterable[str]) -> frozenset[str]:
    return frozenset(
        implied
        for role in roles
        for implied in (_RANKS[_RANKS.index(role) :] if role in _RANKS else (role,))
    )


class Caller(Struct, frozen=True):
    user_id: str
    project_id: str
    roles: frozenset[str]  # with the roles that they imply
    request_id: str


FREE_FAILURES_HERE = 5  # for one name, from one address
FREE_FAILURES_ANYWHERE = 20  # for one name, from all addresses
MOST_WAIT_SECONDS = 30.0
FAILURES_KEPT_SECONDS = 15 * 60.0
FAMILIAR_SECONDS = 30 * 86_400.0


class Attempts(Struct, frozen=True, kw_only=True):
    """Those at one name, from one address or from all."""

    id: str
    failures: int = 0
    failed_at: float = 0.0
    succeeded_at: float | None = None
    expires_at: float = 0.0

    def recent_failures(self, now: float) -> int:
        return self.failures if now - self.failed_at < FAILURES_KEPT_SECONDS else 0

    def succeeded_within(self, seconds: float, now: float) -> bool:
        return self.succeeded_at is not None and now - self.succeeded_at < seconds

    def failed(self, now: float) -> "Attempts":
        expires_at = max(self.expires_at, now + FAILURES_KEPT_SECONDS)
        failures = self.recent_failures(now) + 1
        return replace(self, failures=failures, failed_at=now, expires_at=expires_at)

    def succeeded(self, now: float) -> "Attempts":
        return Attempts(id=self.id, succeeded_at=now, expires_at=now + FAMILIAR_SECONDS)


def seconds_to_wait(here: Attempts, anywhere: Attempts, now: float) -> float:
    """Failures elsewhere do not count at an address from which the user has logged in."""
    wait = _wait(here, FREE_FAILURES_HERE, now)
    if here.succeeded_within(FAMILIAR_SECONDS, now):
        return wait
    return max(wait, _wait(anywhere, FREE_FAILURES_ANYWHERE, now))


def _wait(attempts: Attempts, free: int, now: float) -> float:
    excess = attempts.recent_failures(now) - free
    if excess < 0:
        return 0.0
    delay = min(2.0 ** min(excess, 16), MOST_WAIT_SECONDS)
    return max(0.0, attempts.failed_at + delay - now)
