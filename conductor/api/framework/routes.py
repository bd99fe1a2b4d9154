"""Routes, the request that a route's handler is given, and the reply that it gives back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from oslo_config.cfg import ConfigOpts

from conductor.api.framework import microversions
from conductor.api.framework.faults import ErrorShape
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import Limiter, Load
from conductor.api.framework.query import Query
from conductor.api.policy import Policy
from conductor.operations import Operations
from conductor.policy import PUBLIC
from hostler.auth.keys import Keyring
from hostler.auth.throttle import LoginThrottle
from hostler.auth.tokens import TokenProvider
from hostler.ledger.ledger import Ledger
from hostler.model.errors import Forbidden
from hostler.model.identity import Caller
from hostler.model.networks import Network
from hostler.runtime.fair_semaphore import Permit

Json = dict[str, Any]

ANY = "*"  # as the owner of a thing: some project or user other than the caller's


class Reply(NamedTuple):
    """For a handler that sets headers, or a status other than its route's."""

    body: Json | None = None
    headers: Mapping[str, str] = {}
    status: int | None = None
    stream: Iterable[bytes] | None = None  # in place of a body


@dataclass(frozen=True, slots=True)
class Backend:
    """What all requests share."""

    conf: ConfigOpts
    ledger: Ledger
    operations: Operations
    policy: Policy
    keyring: Keyring
    tokens: TokenProvider
    logins: LoginThrottle
    limiter: Limiter
    networks: Mapping[str, Network]  # by id
    # Finds the caller from the environment and the request id, if Keystone issues the tokens.
    keystone: Callable[[Mapping[str, Any], str], Caller] | None = None


@dataclass(slots=True)
class Request:
    """One request, already authenticated, authorised by its route's rule, and validated."""

    backend: Backend
    caller: Caller  # on a public route, nobody: no ids and no roles
    version: int  # the microversion's minor number
    rule: str
    body: Any
    query: Query
    path: Mapping[str, str]  # the values of the path's {parameters}
    base_url: str  # http://host:port
    service_url: str  # http://host:port/compute/v2.1
    environ: Mapping[str, Any]
    turn: Permit  # in its project's share of the conductor

    @property
    def conf(self) -> ConfigOpts:
        return self.backend.conf

    @property
    def ledger(self) -> Ledger:
        return self.backend.ledger

    @property
    def operations(self) -> Operations:
        return self.backend.operations

    @property
    def is_admin(self) -> bool:
        return self.may("context_is_admin")

    def header(self, name: str) -> str | None:
        return self.environ.get(f"HTTP_{name.upper().replace('-', '_')}")

    def may(self, rule: str, project_id: str | None = None, user_id: str | None = None) -> bool:
        """Whether the rule allows it for a thing of this owner; by default, the caller's own."""
        caller = self.caller
        if project_id is None:
            project_id = caller.project_id
        if user_id is None:
            # Or a rule for owners would open another project's images and quotas to all.
            user_id = caller.user_id if project_id == caller.project_id else ANY
        return self.backend.policy.allows(caller, rule, project_id, user_id)

    def only_user(self, show_rule: str) -> str | None:
        """The caller, if the rule hides colleagues' things. A list must then hide them too."""
        is_narrowed = not self.may(show_rule, user_id=ANY) and self.may(show_rule)
        return self.caller.user_id if is_narrowed else None

    def require(self, rule: str, project_id: str | None = None, user_id: str | None = None) -> None:
        if not self.may(rule, project_id, user_id):
            raise Forbidden(f"Policy does not allow {rule} to be performed.")


Handler = Callable[[Request], Json | Reply | None]


@dataclass(frozen=True, eq=False)
class Route:
    """`body` and `query` may each be a function of the microversion.

    The rule is checked as if for the caller's own project. A handler that finds a thing of
    another project checks again, with `request.may(request.rule, project_id)`.
    """

    method: str
    path: str  # paths that begin alike must name their {parameters} alike
    rule: str
    handler: Handler
    _: KW_ONLY
    status: int = 200
    since: int = microversions.OLDEST
    until: int = microversions.LATEST  # inclusive
    body: Schema | Callable[[int], Schema] | None = None
    query: Collection[str] | Callable[[int], Collection[str]] = ()
    action: str | None = None  # the body's one key, where routes share a method and a path
    streamed: bool = False  # the handler reads the body, which need not be JSON or small
    keyed: bool = False  # its handler honours Idempotency-Key
    tolerant: bool = False  # below 2.75, pass over unknown query parameters as Nova does
    load: Load | None = None  # if its method and path would mislead

    @property
    def kind(self) -> Load:
        """Which of its project's queues a request waits in."""
        is_list = self.method == "GET" and not self.path.endswith("}") and self.rule != PUBLIC
        return self.load or (Load.LIST if is_list else Load.SINGLE)


@dataclass(frozen=True)
class Service:
    """Routes under one prefix."""

    prefix: str
    routes: Sequence[Route]
    error_shape: ErrorShape
    _: KW_ONLY
    microversioned: bool = False
    # Path segments and actions that are not served, each with the feature that it belongs to.
    absent: Mapping[str, str] = field(default_factory=dict)
