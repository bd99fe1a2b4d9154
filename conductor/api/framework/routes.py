"""The rows of the route tables."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from conductor.api.framework import microversions
from conductor.api.framework.faults import ErrorShape
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import Load
from conductor.api.framework.request import Json, Reply, Request
from conductor.api.policy.rules import PUBLIC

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
