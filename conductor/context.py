"""Who is asking, and the one way from an operation to the ledger.

An operation is a function of a `Context`, in `conductor.<resource>`. It opens its own transaction,
and checks the context's rule against the owner of what it finds there. Handlers cannot import this
module, so they open none.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from oslo_config.cfg import ConfigOpts

from conductor.manager import ConductorManager
from conductor.policy import ANY, Policy
from hostler.auth.credential_secrets import ProvenSecrets
from hostler.auth.keys import Keyring
from hostler.auth.throttle import LoginThrottle
from hostler.auth.tokens import TokenProvider
from hostler.ledger.engine import sqlite_space
from hostler.ledger.engine.sqlite_space import LongReads
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Forbidden, NotFound, unknown_marker
from hostler.model.identity import Caller
from hostler.runtime import timeslice
from hostler.runtime.fair_semaphore import FairSemaphore

T = TypeVar("T")

ROWS_AT_ONCE = 50


class _Owned(Protocol):
    @property
    def project_id(self) -> str: ...
    @property
    def user_id(self) -> str: ...


Owned = TypeVar("Owned", bound=_Owned)


class Backend:
    """What all requests share."""

    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, manager: ConductorManager, policy: Policy
    ) -> None:
        self.conf, self._ledger, self.manager, self.policy = conf, ledger, manager, policy
        self.uses_keystone: bool = conf.api.auth_strategy == "keystone"
        self.tokens = TokenProvider(Keyring(conf.identity.key_repository), ledger)
        self.throttle, self.long_reads = LoginThrottle(ledger), LongReads(ledger)
        # Passwords are checked one at a time. This keeps one user from filling that queue.
        self.logins = FairSemaphore("logins of this user", 2)
        self.proven_secrets = ProvenSecrets()
        self.large_creates = FairSemaphore("large creates of this project", 1, most_running=1)
        self.interface_changes = FairSemaphore("attaches and detaches of this project", 32)

    def make_room_to_delete(self) -> None:
        sqlite_space.release_reserve_if_full(self._ledger)


@dataclass(slots=True)
class Context:
    backend: Backend
    caller: Caller  # on a public route, nobody: no ids and no roles
    token: str
    rule: str  # of what is asked. It has been checked as if for the caller's own project
    log_fields: dict[str, str]  # who and what, for the line that logs a change

    @property
    def conf(self) -> ConfigOpts:
        return self.backend.conf

    @property
    def manager(self) -> ConductorManager:
        return self.backend.manager

    @property
    def now(self) -> float:
        return self.backend._ledger.clock()

    @property
    def is_admin(self) -> bool:
        return self.is_admin_for(self.rule)

    def is_admin_for(self, rule: str) -> bool:
        """Of the API that has this rule, since borrowed policy files give each its own admins."""
        return self.may(self.backend.policy.admin_rule(rule))

    def may(self, rule: str, project_id: str | None = None, user_id: str | None = None) -> bool:
        """Whether the rule allows it for a thing of this owner; by default, the caller's own."""
        caller = self.caller
        if project_id is None:
            project_id = caller.project_id
        if user_id is None:
            # Or a rule for owners would open another project's images and quotas to all.
            user_id = caller.user_id if project_id == caller.project_id else ANY
        return self.backend.policy.allows(caller, rule, project_id, user_id)

    def require(self, rule: str, project_id: str | None = None, user_id: str | None = None) -> None:
        if not self.may(rule, project_id, user_id):
            raise Forbidden(f"Policy does not allow {rule} to be performed.")

    def authorized(self, found: Owned | None, show_rule: str, name: str) -> Owned:
        """What the caller may not see is as if it did not exist."""
        if found is None or not self.may(show_rule, found.project_id, found.user_id):
            raise NotFound(f"{name} could not be found.")
        self.require(self.rule, found.project_id, found.user_id)
        return found

    def only_user(self, show_rule: str) -> str | None:
        """The caller, if the rule hides colleagues' things. A list must then hide them too."""
        is_narrowed = not self.may(show_rule, user_id=ANY) and self.may(show_rule)
        return self.caller.user_id if is_narrowed else None

    def listed_owner(self, show_rule: str, all_projects: bool) -> tuple[str | None, str | None]:
        """The project and the user whose things a list has. None is any."""
        if not all_projects:
            return self.caller.project_id, self.only_user(show_rule)
        self.require(f"{self.rule}:all_projects")
        return None, None


def read(context: Context) -> AbstractContextManager[Reader]:
    return context.backend._ledger.read()


def snapshot(context: Context) -> AbstractContextManager[Reader]:
    return context.backend._ledger.snapshot()


def transaction(context: Context) -> AbstractContextManager[Transaction]:
    return context.backend._ledger.transaction()


def find_marker(
    context: Context,
    marker: str | None,
    find: Callable[[Reader, str], T | None],
    strict: bool = True,
) -> T | None:
    """What a list goes on from. Unless `strict`, an unknown marker stands for the start."""
    if marker is None:
        return None
    with read(context) as db:
        found = find(db, marker)
    if found is None and strict:
        raise unknown_marker(marker)
    return found


def walk(
    context: Context,
    read_page: Callable[[Reader, T | None, int], Sequence[T]],
    after: T | None = None,
    at_once: int | None = None,
) -> Iterator[T]:
    """All that follows `after`, read a few rows at a time, and only as they are needed."""
    at_once = at_once or ROWS_AT_ONCE
    while True:
        with read(context) as db:
            some = read_page(db, after, at_once)
        yield from some
        if len(some) < at_once:
            return
        after = some[-1]
        timeslice.pause()
