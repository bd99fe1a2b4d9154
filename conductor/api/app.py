"""The WSGI application: the Identity, Compute and Image APIs on one port."""

from types import SimpleNamespace
from typing import Any
from wsgiref.types import WSGIApplication

import falcon
from oslo_config.cfg import ConfigOpts

from conductor.api import compute, identity, image, keystone
from conductor.api.framework import faults
from conductor.api.framework.dispatch import Endpoint
from conductor.api.framework.limiter import Limiter
from conductor.api.framework.routes import Backend, Route, Service
from conductor.api.policy import Policy
from conductor.api.policy.file import read_overrides
from conductor.operations import Operations
from hostler.auth.keys import Keyring
from hostler.auth.throttle import LoginThrottle
from hostler.auth.tokens import TokenProvider
from hostler.conf.networks import declared_networks
from hostler.ledger.ledger import Ledger

# A path belongs to the first service whose prefix it has.
SERVICES = (
    compute.SERVICE,
    compute.DISCOVERY,
    identity.SERVICE,
    image.SERVICE,
    Service("", (), faults.compute_shape),
)


def build_app(conf: ConfigOpts, ledger: Ledger, operations: Operations) -> WSGIApplication:
    policy = Policy(read_overrides(conf.oslo_policy.policy_file))
    keyring = Keyring(conf.identity.key_repository)
    tokens, logins = TokenProvider(keyring, ledger), LoginThrottle(ledger)
    networks = {network.id: network for network in declared_networks(conf)}
    outside = keystone.authenticator(conf)
    backend = Backend(
        conf,
        ledger,
        operations,
        policy,
        keyring,
        tokens,
        logins,
        Limiter(ledger),
        networks,
        outside,
    )
    services = [keystone.NO_IDENTITY if outside and s is identity.SERVICE else s for s in SERVICES]
    app = falcon.App()
    app.req_options.strip_url_path_trailing_slash = True
    endpoints = {}
    for service in services:
        for path, routes in _by_path(service).items():
            endpoints[path] = Endpoint(backend, service, routes)
            responders = {f"on_{route.method.lower()}": endpoints[path].respond for route in routes}
            app.add_route(path, SimpleNamespace(**responders, on_options=endpoints[path].respond))

    def refuse(raw: falcon.Request, response: falcon.Response, *_: Any, **__: Any) -> None:
        """Answer for an unknown path or method in the API's own words, and not in falcon's."""
        service = next(s for s in services if not s.prefix or _is_under(raw.path, s.prefix))
        endpoint = endpoints.get(raw.uri_template or "") or Endpoint(backend, service, ())
        endpoint.respond(raw, response)

    app.add_error_handler(falcon.HTTPError, refuse)
    return app


def _by_path(service: Service) -> dict[str, list[Route]]:
    grouped: dict[str, list[Route]] = {}
    for route in service.routes:
        grouped.setdefault(service.prefix + route.path, []).append(route)
    return grouped


def _is_under(path: str, prefix: str) -> bool:
    return f"{path}/".startswith(f"{prefix}/")
