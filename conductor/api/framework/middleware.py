"""Around the whole API: /healthcheck, and a count and a log line for each request."""

import logging
import time
from collections.abc import Iterable
from functools import cache
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import Counter, Histogram

from conductor.api.framework import request_log
from hostler.runtime.monitor import LATENCY_BUCKETS, healthcheck

LOG = logging.getLogger(__name__)

_APIS = frozenset({"compute", "identity", "image"})
_METHODS = request_log.READS | {"POST", "PUT", "PATCH", "DELETE"}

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
    level = logging.DEBUG if method in request_log.READS else logging.INFO
    if LOG.isEnabledFor(level):
        request_id = next((text for name, text in headers if name == "x-openstack-request-id"), "-")
        path = quote(path[:200], safe="/:", encoding="latin-1", errors="replace")  # as it was sent
        change = f" {environ[request_log.KEY]}" if request_log.KEY in environ else ""
        LOG.log(
            level,
            "[%s] %.20s %s: %s in %.3f s%s",
            request_id,
            method,
            path,
            status,
            seconds,
            change,
        )


@cache
def _series(api: str, method: str, status: str) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(api, method, status), _SECONDS.labels(api, method)
