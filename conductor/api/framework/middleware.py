"""Around the whole API: /healthcheck, and a count and a log line for each request.

Only ids and names are logged of a request or its reply, so no password or user data can be.
"""

import ipaddress
import json
import logging
import re
import time
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from oslo_config.cfg import ConfigOpts
from prometheus_client import Counter, Histogram

from conductor.api.framework.routes import Request, Route
from hostler.runtime.monitor import LATENCY_BUCKETS, healthcheck

LOG = logging.getLogger(__name__)

_APIS = frozenset({"compute", "identity", "image", "network"})
READS = frozenset({"GET", "HEAD", "OPTIONS"})
_METHODS = READS | {"POST", "PUT", "PATCH", "DELETE"}

_REQUESTS = Counter("hostler_api_requests", "Requests answered.", ["api", "method", "status"])
_SECONDS = Histogram(
    "hostler_api_request_seconds", "Time to answer.", ["api", "method"], buckets=LATENCY_BUCKETS
)


def instrumented(app: WSGIApplication) -> WSGIApplication:
    def serve(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/healthcheck":
            return healthcheck(environ, start)
        began = time.perf_counter()

        def note_and_start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            _note(environ, status[:3], headers, time.perf_counter() - began)
            return start(status, headers, *error)

        return app(environ, note_and_start)

    return serve


def _note(
    environ: WSGIEnvironment, status: str, headers: list[tuple[str, str]], seconds: float
) -> None:
    method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
    api = path[1:].partition("/")[0]
    requests, latency = _series(
        api if api in _APIS else "other", method if method in _METHODS else "other", status
    )
    requests.inc()
    latency.observe(seconds)
    level = logging.DEBUG if method in READS else logging.INFO
    if LOG.isEnabledFor(level):
        request_id = next((text for name, text in headers if name == "x-openstack-request-id"), "-")
        path = quote(path[:200], safe="/:", encoding="latin-1", errors="replace")  # as it was sent
        change = f" {environ[KEY]}" if KEY in environ else ""
        line = "[%s] %.20s %s: %s in %.3f s%s"
        LOG.log(level, line, request_id, method, path, status, seconds, change)


@cache
def _series(api: str, method: str, status: str) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(api, method, status), _SECONDS.labels(api, method)


KEY = "hostler.change"  # in the WSGI environment, for a request that is not a read

# The fields of a body that name a thing, for routes whose path does not say it all.
_NAMING = ("name", "host", "hosts", "rack", "tenant")
# The parts of a body whose keys a user chooses.
_FREE_FORM = ("metadata", "meta", "extra_specs", "os:scheduler_hints", "OS-SCH-HNT:scheduler_hints")
_MOST_CHARACTERS = 300
_is_plain = re.compile(r"[\w.:/@,()-]+", re.ASCII).fullmatch
_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class LoggedChange:
    """It fills up as the request is understood, so one that is refused early says less."""

    __slots__ = ("fields",)

    def __init__(self, address: str, path: Mapping[str, str]) -> None:
        self.fields = dict.fromkeys(("user", "project", "address", "action", "target"), "")
        self.fields.update(address=address, target="/".join(path.values()))

    def set_action(self, route: Route) -> None:
        self.fields["action"] = f"{route.rule}({route.action})" if route.action else route.rule

    def add_request(self, route: Route, request: Request) -> None:
        self.set_action(route)
        given = _unwrapped(request.body)
        for name in filter(given.__contains__, _NAMING):
            value = given[name]
            if isinstance(value, list) and all(isinstance(each, str) for each in value[:50]):
                value = ",".join(value[:50])
            if isinstance(value, str):
                self.fields[name] = value
        if "user_id" in request.query:
            self.fields["for_user"] = ",".join(request.query.texts("user_id"))

    def add_reply(self, body: Mapping[str, Any] | None) -> None:
        """A thing that was created has no id before this."""
        if body and not self.fields["target"]:
            made = _unwrapped(body)
            name = made.get("id") or made.get("reservation_id") or made.get("name")
            self.fields["target"] = str(name or self.fields.get("host", ""))

    def __str__(self) -> str:
        return " ".join(
            [_pair(name, text[:_MOST_CHARACTERS]) for name, text in self.fields.items()]
        )


def _unwrapped(body: Any) -> Mapping[str, Any]:
    if not isinstance(body, dict):
        return {}
    inner = next((value for key, value in body.items() if key not in _FREE_FORM), None)
    return inner if isinstance(inner, dict) and "id" not in body else body


@lru_cache(maxsize=1024)  # all but names and targets recur
def _pair(name: str, value: str) -> str:
    """Quoted, so that a name cannot pass for further fields."""
    if not _is_plain(value):
        value = json.dumps(value, ensure_ascii=False) if value else "-"
    return f"{name}={value}"


def client_address(conf: ConfigOpts, environ: Mapping[str, Any]) -> str:
    """For counting: one machine may have a whole IPv6 /64."""
    address = _address(conf, environ)
    if isinstance(address, ipaddress.IPv6Address):
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address or "unknown")


def exact_address(conf: ConfigOpts, environ: Mapping[str, Any]) -> str:
    if "HTTP_X_FORWARDED_FOR" not in environ:
        return str(environ.get("REMOTE_ADDR", "")).removeprefix("::ffff:")
    return str(_address(conf, environ) or "")


def _address(conf: ConfigOpts, environ: Mapping[str, Any]) -> _Address | None:
    """Only a trusted proxy's word is taken, and each proxy adds to the end of the header."""
    proxies = [ipaddress.ip_network(text) for text in conf.identity.trusted_proxies]
    address = _parse(environ.get("REMOTE_ADDR", ""))
    hops = environ.get("HTTP_X_FORWARDED_FOR", "").split(",")
    while address and hops and any(address in proxy for proxy in proxies):
        if (earlier := _parse(hops.pop())) is None:
            break
        address = earlier
    return address


def _parse(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
