"""A request's way to its handler: version, token, route, rule, query and body, in that order."""

import re
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import falcon
import msgspec

from conductor.api import bodies, faults, idempotency, microversions, rules
from conductor.api.call import Backend, Call, Reply
from conductor.api.faults import HttpError
from conductor.api.query import Query
from conductor.api.routes import Route, Service
from hostler.model.callers import Caller
from hostler.model.errors import Invalid, NotFound

_STRICT_QUERIES_SINCE = 75
_HOST = re.compile(r"([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(:[0-9]{1,5})?", re.ASCII)
_encode = msgspec.json.Encoder().encode


class Endpoint:
    """Answers every method on one path. With no routes, it answers for a path that is unknown."""

    def __init__(self, backend: Backend, service: Service, routes: Sequence[Route]) -> None:
        self._backend, self._service, self._routes = backend, service, routes
        self._public_url: str = (backend.conf.api.public_url or "").rstrip("/")

    def respond(self, request: falcon.Request, response: falcon.Response, /, **path: str) -> None:
        request_id = f"req-{uuid.uuid4()}"
        response.set_header("x-openstack-request-id", request_id)
        try:
            version = self._negotiate(request.env, response, request_id)
            _send(response, self._serve(request, path, version, request_id))
        except Exception as error:
            fault = faults.to_http(error, request_id)
            body = self._service.error_shape(fault.status, str(fault))
            _send(response, Reply(body, fault.headers, fault.status))

    def _negotiate(self, env: Mapping[str, Any], response: falcon.Response, request_id: str) -> int:
        if not self._service.microversioned:
            return microversions.OLDEST
        response.set_header("x-compute-request-id", request_id)
        version = microversions.negotiate(
            env.get("HTTP_OPENSTACK_API_VERSION"), env.get("HTTP_X_OPENSTACK_NOVA_API_VERSION")
        )
        response.set_headers(microversions.echo(version))
        return version

    def _serve(
        self, request: falcon.Request, path: dict[str, str], version: int, request_id: str
    ) -> Reply:
        _check_path(request.env["PATH_INFO"])
        base_url = self._public_url or _base_url(request.scheme, request.netloc)
        routes = self._routes_for(request, version)
        if routes[0].rule == rules.PUBLIC:
            caller = Caller("", "", frozenset(), request_id)
        else:
            caller = self._authenticate(request.env, base_url, request_id)
        body = None if routes[0].streamed else bodies.read(request)
        route = self._action_in(body, routes) if routes[0].action else routes[0]
        call = Call(
            self._backend,
            caller,
            version,
            route.rule,
            body,
            Query(request.query_string),
            path,
            base_url,
            base_url + self._service.prefix,
            request.env,
        )
        call.require(route.rule)
        allowed, validate = _checks(route, version)
        if not (route.tolerant and version < _STRICT_QUERIES_SINCE):
            call.query.refuse_all_but(allowed)
        validate(body)
        if route.method == "POST" and not route.keyed and route.rule != rules.PUBLIC:
            idempotency.refuse_key(call)
        answer = route.handler(call)
        if isinstance(answer, Reply):
            return answer._replace(status=answer.status or route.status)
        return Reply(answer, status=route.status)

    def _routes_for(self, request: falcon.Request, version: int) -> list[Route]:
        current = [route for route in self._routes if route.since <= version <= route.until]
        if routes := [route for route in current if route.method == request.method]:
            return routes
        if others := [route for route in self._routes if route.method == request.method]:
            since, until = min(r.since for r in others), max(r.until for r in others)
            raise NotFound(
                f"{request.method} {request.path} is served at microversions 2.{since} to "
                f"2.{until}, and this request is at 2.{version}."
            )
        if current:
            methods = ", ".join(sorted({route.method for route in current}))
            raise HttpError(405, f"{request.path} takes only {methods}.", {"Allow": methods})
        for segment in request.path.split("/"):
            if feature := self._service.absent.get(segment):
                raise faults.not_served(feature)
        raise NotFound(f"Nothing is served at {request.path}.")

    def _authenticate(self, env: Mapping[str, Any], base_url: str, request_id: str) -> Caller:
        if self._backend.keystone:
            return self._backend.keystone(env, request_id)
        token = self._backend.tokens.verify(env.get("HTTP_X_AUTH_TOKEN", ""))
        if token is None:
            raise HttpError(
                401,
                "This request needs a valid token in X-Auth-Token.",
                {"WWW-Authenticate": f'Keystone uri="{base_url}/identity"'},
            )
        return Caller(token.user_id, token.project_id, token.roles, request_id)

    def _action_in(self, body: Any, routes: Sequence[Route]) -> Route:
        if not isinstance(body, dict) or len(body) != 1:
            raise bodies.bad_field("body", "an object whose one key names the action")
        (action,) = body
        for route in routes:
            if route.action == action:
                return route
        if feature := self._service.absent.get(action):
            raise faults.not_served(feature)
        raise Invalid(f"There is no such action: {action}.")


@cache
def _checks(route: Route, version: int) -> tuple[Collection[str], Callable[[Any], None]]:
    allowed = route.query(version) if callable(route.query) else route.query
    schema = route.body(version) if callable(route.body) else route.body
    return frozenset(allowed), _refuse_body if schema is None else bodies.validator(schema)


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


def _send(response: falcon.Response, reply: Reply) -> None:
    if reply.body is not None:
        response.data = _encode(reply.body)
    elif reply.stream is not None:
        response.stream = reply.stream
    response.status = reply.status or 200
    if reply.headers:
        response.set_headers(reply.headers)
