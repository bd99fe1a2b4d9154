"""A request's way to its handler: version, route, token, permit, rule, query and body, in order."""

import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, cast

import falcon
import msgspec

from conductor.api.framework import bodies, faults, microversions, middleware
from conductor.api.framework.faults import HttpError
from conductor.api.framework.limiter import HeldReply, Limiter, Load
from conductor.api.framework.query import Query
from conductor.api.framework.routes import IDEMPOTENCY_HEADER, Api, Reply, Request, Route
from conductor.context import Backend
from conductor.policy import PUBLIC
from hostler.auth import access_rules
from hostler.auth.tokens import Token
from hostler.model.errors import Invalid, NotFound, Unauthorized, bad_field
from hostler.model.identity import Caller
from hostler.runtime import timeslice
from hostler.runtime.fair_semaphore import Permit

_STRICT_QUERIES_SINCE = 75
_SMALL_BYTES = 16 * 1024  # a body or a reply up to this size is not worth a permit
_HOST = re.compile(r"([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(:[0-9]{1,5})?", re.ASCII)
_encode = msgspec.json.Encoder().encode


# Finds the caller from the WSGI environment and the request's id.
Authenticator = Callable[[Mapping[str, Any], str], Caller]


class Endpoint:
    """Answers every method on one path. With no routes, it answers for a path that is unknown."""

    def __init__(
        self, backend: Backend, limiter: Limiter, keystone: Authenticator | None, api: Api
    ) -> None:
        self._backend, self._limiter, self._keystone, self._api = backend, limiter, keystone, api
        self.routes: list[Route] = []
        self._served: dict[tuple[str, int], list[Route]] = {}  # by method and microversion
        self._public_url: str = (backend.conf.api.public_url or "").rstrip("/")

    def respond(self, raw: falcon.Request, response: falcon.Response, /, **path: str) -> None:
        request_id = _request_id()
        response.set_header("x-openstack-request-id", request_id)
        if raw.method not in middleware.READS:
            address = middleware.exact_address(self._backend.conf, raw.env)
            raw.env[middleware.KEY] = middleware.LoggedChange(address, path)
        try:
            self._serve(raw, response, path, request_id)
        except Exception as error:
            fault = faults.to_http(error, request_id, self._api.over_quota_status)
            body = self._api.error_shape(fault)
            _send(response, Reply(body, fault.headers), fault.status)
            timeslice.trickle()  # no share bounds a flood of requests that are refused

    def _negotiate(self, env: Mapping[str, Any], response: falcon.Response, request_id: str) -> int:
        if not self._api.microversioned:
            return microversions.OLDEST
        response.set_header("x-compute-request-id", request_id)
        version = microversions.negotiate(
            env.get("HTTP_OPENSTACK_API_VERSION"), env.get("HTTP_X_OPENSTACK_NOVA_API_VERSION")
        )
        response.set_headers(microversions.echo(version))
        return version

    def _serve(
        self, raw: falcon.Request, response: falcon.Response, path: dict[str, str], request_id: str
    ) -> None:
        version = self._negotiate(raw.env, response, request_id)
        _check_path(raw.env["PATH_INFO"])
        if self._api.exact_paths and raw.env["PATH_INFO"].endswith("/") and not self._is_public():
            raise _empty_id(raw)
        base_url = self._public_url or _base_url(raw.scheme, raw.netloc)
        routes = self._served.get((raw.method, version)) or self._routes_for(raw, version)
        if routes[0].exact_path and raw.env["PATH_INFO"].endswith("/"):
            raise _empty_id(raw)
        change: middleware.LoggedChange | None = raw.env.get(middleware.KEY)
        if change and not routes[0].action:
            change.set_action(routes[0])
        if public := routes[0].rule == PUBLIC:
            caller = Caller("", "", frozenset(), request_id)
            owner = middleware.client_address(self._backend.conf, raw.env)
            timeslice.trickle()
        else:
            caller = self._authenticate(raw.env, base_url, request_id)
            owner = caller.project_id or caller.user_id
            if change:
                change.fields.update(user=caller.user_id, project=caller.project_id)
        size = 0 if routes[0].streamed else bodies.most_bytes(raw)
        # So a slow sender of a small body holds no permit, and a large body waits in its socket.
        early = self._read(raw, routes, size) if size <= _SMALL_BYTES else None
        load = Load.SINGLE if routes[0].action and not early else (early or routes)[0].kind
        permit = self._limiter.take(load, owner, size)
        try:
            timeslice.defer()
            route, body = early or self._read(raw, routes, size)
            request = Request(
                self._backend,
                caller,
                raw.env.get("HTTP_X_AUTH_TOKEN", ""),
                route.rule,
                change.fields if change else {},
                version,
                body,
                Query(raw.query_string),
                path,
                base_url,
                base_url + self._api.prefix,
                raw.env,
                permit,
            )
            if change:
                change.add_request(route, request)
            reply = _handle(route, request)
            if change:
                change.add_reply(reply.body)
            _send(response, reply, route.status)
        except BaseException:
            permit.end()
            raise
        if public or route.method == "HEAD":  # any number of agents may fetch from one address
            permit.end()
        else:
            _end_once_sent(permit, response)

    def _is_public(self) -> bool:
        return any(route.rule == PUBLIC for route in self.routes)

    def _read(self, raw: falcon.Request, routes: Sequence[Route], size: int) -> tuple[Route, Any]:
        body = None if routes[0].streamed else bodies.read(raw, size)
        return self._action_in(body, routes) if routes[0].action else routes[0], body

    def _routes_for(self, raw: falcon.Request, version: int) -> list[Route]:
        current = [route for route in self.routes if route.since <= version <= route.until]
        if routes := [route for route in current if route.method == raw.method]:
            self._served[raw.method, version] = routes
            return routes
        if others := [route for route in self.routes if route.method == raw.method]:
            since, until = min(r.since for r in others), max(r.until for r in others)
            raise NotFound(
                f"{raw.method} {raw.path} is served at microversions 2.{since} to "
                f"2.{until}, and this request is at 2.{version}."
            )
        if current and raw.env["PATH_INFO"].endswith("/"):
            raise _empty_id(raw)
        if current:
            methods = ", ".join(sorted({route.method for route in current}))
            raise HttpError(405, f"{raw.path} takes only {methods}.", {"Allow": methods})
        self._api.refuse_if_unsupported(*raw.path.split("/"))
        raise NotFound(f"Nothing is served at {raw.path}.")

    def _authenticate(self, env: Mapping[str, Any], base_url: str, request_id: str) -> Caller:
        if self._keystone:
            return self._keystone(env, request_id)
        token = self._backend.tokens.verify(env.get("HTTP_X_AUTH_TOKEN", ""))
        if token is None:
            raise faults.no_valid_token(f"{base_url}/identity")
        if token.credential_id:
            self._admit_application(env, token)
        return Caller(token.user_id, token.project_id, token.roles, request_id)

    def _admit_application(self, env: Mapping[str, Any], token: Token) -> None:
        if change := env.get(middleware.KEY):
            change.fields.update(
                user=token.user_id, project=token.project_id, credential=token.credential_id
            )
        if not token.has_access_rules:
            return
        service, _, rest = env["PATH_INFO"].encode("latin-1").decode().strip("/").partition("/")
        rules, method = (
            self._backend.tokens.access_rules(token.credential_id),
            env["REQUEST_METHOD"],
        )
        if not access_rules.allow(rules, service, method, f"/{rest}"):
            raise Unauthorized(
                f"No access rule of the application credential allows {method} /{rest} "
                f"for the service {service}."
            )

    def _action_in(self, body: Any, routes: Sequence[Route]) -> Route:
        if not isinstance(body, dict) or len(body) != 1:
            raise bad_field("body", "an object whose one key names the action")
        (action,) = body
        for route in routes:
            if route.action == action:
                return route
        self._api.refuse_if_unsupported(action)
        raise Invalid(f"There is no such action: {action}.")


def _empty_id(raw: falcon.Request) -> NotFound:
    return NotFound(f"Nothing is served at {raw.path}/, in which an id may be missing.")


def _handle(route: Route, request: Request) -> Reply:
    request.require(route.rule)
    allowed, validate = _checks(route, request.version)
    if not (route.tolerant and request.version < _STRICT_QUERIES_SINCE):
        request.query.refuse_all_but(allowed)
    validate(request.body)
    would_repeat = route.method == "POST" and not route.idempotent and route.rule != PUBLIC
    if would_repeat and request.header(IDEMPOTENCY_HEADER) is not None:
        raise Invalid(f"{IDEMPOTENCY_HEADER} is not supported for this request.")
    if route.method == "DELETE":
        request.backend.make_room_to_delete()
    if route.kind is Load.LIST:
        with request.backend.long_reads.one(request.caller.project_id):
            answer = route.handler(request, **request.path)
    else:
        answer = route.handler(request, **request.path)
    return answer if isinstance(answer, Reply) else Reply(answer)


def _end_once_sent(permit: Permit, response: falcon.Response) -> None:
    if response.stream is not None:
        response.stream = HeldReply(cast(Iterable[bytes], response.stream), permit)
    elif (data := response.data) and len(data) > _SMALL_BYTES:
        permit.linger(len(data))
        response.data, response.content_length = None, len(data)
        response.stream = HeldReply([data], permit)
    else:
        permit.end()


@cache
def _checks(route: Route, version: int) -> tuple[Collection[str], Callable[[Any], None]]:
    schema = route.schema(version)
    return route.parameters(version), _refuse_body if schema is None else bodies.validator(schema)


def _request_id() -> str:
    """With a random UUID, spelt out here at a third of the cost of `uuid.uuid4`."""
    x = secrets.token_hex(16)
    return f"req-{x[:8]}-{x[8:12]}-4{x[13:16]}-a{x[17:20]}-{x[20:]}"


def _refuse_body(body: Any) -> None:
    if body not in (None, {}):
        raise Invalid("This request takes no body.")


def _check_path(path: str) -> None:
    if "\0" in path:
        raise Invalid("The path must be free of NUL characters.")
    if not path.isascii():
        try:
            path.encode("latin-1").decode()  # WSGI passes bytes as Latin-1
        except UnicodeError:
            raise Invalid("The path is not valid UTF-8.") from None


@lru_cache(maxsize=64)
def _base_url(scheme: str, host: str) -> str:
    if not _HOST.fullmatch(host):
        raise Invalid("The Host header must be a host name or address, with or without a port.")
    return f"{'https' if scheme == 'https' else 'http'}://{host}"


def _send(response: falcon.Response, reply: Reply, usual_status: int) -> None:
    if reply.body is not None:
        response.data = _encode(reply.body)
    elif reply.stream is not None:
        response.stream = reply.stream
    response.status = reply.status or usual_status
    if reply.headers:
        response.set_headers(reply.headers)
