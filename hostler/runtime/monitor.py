"""A service's own port, for /metrics and /healthcheck."""

import json
import logging
import socket
from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

import prometheus_client
from oslo_config.cfg import ConfigOpts
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hostler.conf.options.common import USUAL_PORTS, port_option
from hostler.model.errors import ConfigError
from hostler.runtime import health, sockets
from hostler.runtime.http import HttpServer

LOG = logging.getLogger(__name__)

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Monitor(Collector):
    """`gauges` gives the metrics that are worked out only when they are asked for."""

    def __init__(self, name: str, conf: ConfigOpts) -> None:
        self.gauges: Callable[[], Iterable[Metric]] = tuple
        self._server: HttpServer | None = None
        self._host: str = conf.metrics.listen
        self._taken: int | None = None
        if conf.metrics.enabled and name in USUAL_PORTS:
            self._server = HttpServer(self._answer, self._bind(name, conf))

    def announce(self) -> None:
        if self._server is None:
            return
        if self._taken:
            LOG.warning("The usual metrics port, %d, is taken; set one in [metrics]", self._taken)
        host = f"[{self._host}]" if ":" in self._host else self._host
        LOG.info("Metrics are at http://%s:%d/metrics", host, self._server.port)

    def stop(self) -> None:
        if self._server:
            self._server.stop()

    def collect(self) -> Iterable[Metric]:
        yield from prometheus_client.REGISTRY.collect()
        yield GaugeMetricFamily(
            "hostler_healthy", "1 if /healthcheck passes.", not health.failing()
        )
        yield from self.gauges()

    def _bind(self, name: str, conf: ConfigOpts) -> socket.socket:
        port, set_by = conf.metrics[port_option(name)], f"[metrics] listen and {port_option(name)}"
        if port is None:
            try:
                return sockets.bind(self._host, USUAL_PORTS[name], set_by)
            except ConfigError:
                self._taken = USUAL_PORTS[name]
        return sockets.bind(self._host, port or 0, set_by)

    def _answer(self, environ: WSGIEnvironment, start: StartResponse) -> list[bytes]:
        if environ["PATH_INFO"] == "/healthcheck":
            return healthcheck(environ, start)
        if environ["PATH_INFO"] == "/metrics":
            body = prometheus_client.generate_latest(self)
            return _reply(environ, start, "200 OK", _METRICS_TYPE, body)
        body = b"This port serves /metrics and /healthcheck.\n"
        return _reply(environ, start, "404 Not Found", "text/plain", body)


def healthcheck(environ: WSGIEnvironment, start: StartResponse) -> list[bytes]:
    """Anyone may ask, so it gives each cause in brief, and leaves the details to the log."""
    failing = health.failing()
    causes = {"causes": health.causes()} if failing else {}
    if warnings := health.warnings():
        causes["warnings"] = warnings
    body = json.dumps({"healthy": not failing, "failing": failing, **causes}).encode() + b"\n"
    status = "503 Service Unavailable" if failing else "200 OK"
    return _reply(environ, start, status, "application/json", body)


def _reply(
    environ: WSGIEnvironment, start: StartResponse, status: str, kind: str, body: bytes
) -> list[bytes]:
    method = environ["REQUEST_METHOD"]
    # HAProxy asks with OPTIONS unless it is told otherwise.
    if method not in ("GET", "HEAD", "OPTIONS"):
        start("405 Method Not Allowed", [("Allow", "GET, HEAD, OPTIONS"), ("Content-Length", "0")])
        return []
    length = str(len(body))
    start(
        status, [("Content-Type", kind), ("Content-Length", length), ("Cache-Control", "no-store")]
    )
    return [] if method == "HEAD" else [body]
