"""Routes, the request that a route's handler is given, and the reply that it gives back."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any, Concatenate, NamedTuple

import msgspec

from conductor.api.framework import microversions
from conductor.api.framework.faults import ErrorShape, not_served
from conductor.api.framework.fields import NO_ARGUMENTS, Schema, at_version, wrapped
from conductor.api.framework.limiter import Load
from conductor.api.framework.query import Query
from conductor.context import Context
from conductor.policy import PUBLIC
from hostler.model.errors import Invalid
from hostler.model.idempotency_keys import IdempotencyKey
from hostler.runtime.fair_semaphore import Permit

Json = dict[str, Any]
IDEMPOTENCY_HEADER = "Idempotency-Key"


class Reply(NamedTuple):
    """For a handler that sets headers, or a status other than its route's."""

    body: Json | None = None
    headers: Mapping[str, str] = {}
    status: int | None = None
    stream: Iterable[bytes] | None = None  # in place of a body


@dataclass(slots=True)
class Request(Context):
    """One request, already authenticated, authorised by its route's rule, and validated."""

    version: int  # the microversion's minor number
    body: Any
    query: Query
    path: Mapping[str, str]  # the values of the path's {parameters}
    base_url: str  # http://host:port
    service_url: str  # http://host:port/compute/v2.1
    environ: Mapping[str, Any]
    permit: Permit  # in its project's share of the conductor

    def header(self, name: str) -> str | None:
        return self.environ.get(f"HTTP_{name.upper().replace('-', '_')}")

    def idempotency_key(self) -> IdempotencyKey | None:
        """Bodies that differ only in spacing or in the order of their fields are the same."""
        if (text := self.header(IDEMPOTENCY_HEADER)) is None:
            return None
        text = text.strip()
        if len(text) > 1 and text[0] == text[-1] == '"':  # some clients quote it, and some do not
            text = text[1:-1]
        if not re.fullmatch(r"[ -~]{1,255}", text):
            raise Invalid(f"{IDEMPOTENCY_HEADER} must be 1 to 255 printable ASCII characters.")
        return IdempotencyKey(
            id=_digest(self.caller.project_id, self.caller.user_id, text),
            fingerprint=_digest(self.rule, self.path, self.body),
        )


def _digest(*parts: object) -> str:
    return sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


# It takes the path's {parameters} as keywords. An operation that returns nothing is one as it is.
Handler = Callable[Concatenate[Request, ...], Json | Reply | None]


@dataclass(frozen=True, eq=False)
class Route:
    """One row of an API. `body` may be a function of the microversion.

    The rule is checked as if for the caller's own project. An operation that finds a thing
    checks it again for that thing's owner.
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
    query: Collection[str] | Mapping[str, int] = ()  # each maybe with its first microversion
    action: str | None = None  # the body's one key; `body` is then that key's value
    streamed: bool = False  # the handler reads the body, which need not be JSON or small
    idempotent: bool = False  # its handler honours Idempotency-Key
    tolerant: bool = False  # below 2.75, pass over unknown query parameters as Nova does
    exact_path: bool = False  # as `Api.exact_paths`, for this route alone
    load: Load | None = None  # if its method and path would mislead

    def schema(self, version: int) -> Schema | None:
        body = self.body(version) if callable(self.body) else self.body
        return body and at_version(wrapped(self.action, body) if self.action else body, version)

    def parameters(self, version: int) -> frozenset[str]:
        since = self.query if isinstance(self.query, Mapping) else {}
        return frozenset(name for name in self.query if version >= since.get(name, 0))

    @cached_property
    def kind(self) -> Load:
        """Which of its project's queues a request waits in."""
        is_list = self.method == "GET" and not self.path.endswith("}") and self.rule != PUBLIC
        return self.load or (Load.LIST if is_list else Load.SINGLE)


def action(
    path: str,
    name: str,
    rule: str,
    handler: Handler,
    arguments: Schema | Callable[[int], Schema] = NO_ARGUMENTS,
    **options: Any,
) -> Route:
    """A POST to the path's /action, whose body is `{name: arguments}`."""
    return Route("POST", f"{path}/action", rule, handler, action=name, body=arguments, **options)


@dataclass(frozen=True)
class Api:
    """Routes under one prefix."""

    prefix: str
    routes: Sequence[Route]
    error_shape: ErrorShape
    # The features that are not served, each with its path segments and actions.
    unsupported: Collection[tuple[str, str]] = ()
    microversioned: bool = False
    exact_paths: bool = False  # a slash at the end stands for an empty id, except in discovery
    over_quota_status: int = 403
    unsupported_status: int = 501

    def refuse_if_unsupported(self, *words: str) -> None:
        for word in words:
            for feature, names in self.unsupported:
                if word in names.split():
                    raise not_served(feature, self.unsupported_status)
