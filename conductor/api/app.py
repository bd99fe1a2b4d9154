"""The WSGI application: the Identity, Compute, Image and Networking APIs on one port."""

import logging
from functools import partial
from types import SimpleNamespace
from typing import Any
from wsgiref.types import WSGIApplication

import falcon
from oslo_config.cfg import ConfigOpts

from conductor.api.framework.dispatch import Authenticator, Endpoint
from conductor.api.framework.limiter import Limiter
from conductor.api.policy_files import read_overrides
from conductor.api.routes import APIS, IDENTITY, NO_IDENTITY
from conductor.context import Backend
from conductor.manager import ConductorManager
from conductor.policy import Policy
from hostler.ledger.ledger import Ledger
from hostler.model.errors import ConfigError

LOG = logging.getLogger(__name__)


def build_app(conf: ConfigOpts, ledger: Ledger, manager: ConductorManager) -> WSGIApplication:
    overrides = read_overrides(conf)
    for note in overrides.notes:
        LOG.warning("%s", note)
    policy = Policy(overrides.checks)
    backend, keystone = Backend(conf, ledger, manager, policy), keystone_authenticator(conf)
    endpoint_for = partial(Endpoint, backend, Limiter(), keystone)
    apis = [NO_IDENTITY if keystone and each is IDENTITY else each for each in APIS]
    app = falcon.App()
    app.req_options.strip_url_path_trailing_slash = True
    endpoints: dict[str, Endpoint] = {}
    for api in apis:
        for route in api.routes:
            endpoints.setdefault(api.prefix + route.path, endpoint_for(api)).routes.append(route)
    for path, endpoint in endpoints.items():
        responders = {f"on_{route.method.lower()}": endpoint.respond for route in endpoint.routes}
        app.add_route(path, SimpleNamespace(**responders, on_options=endpoint.respond))

    def refuse(raw: falcon.Request, response: falcon.Response, *_: Any, **__: Any) -> None:
        """Answer for an unknown path or method in the API's own words, and not in falcon's."""
        api = next(a for a in apis if not a.prefix or f"{raw.path}/".startswith(f"{a.prefix}/"))
        endpoint = endpoints.get(raw.uri_template or "") or endpoint_for(api)
        endpoint.respond(raw, response)

    app.add_error_handler(falcon.HTTPError, refuse)
    return app


def keystone_authenticator(conf: ConfigOpts) -> Authenticator | None:
    """None without Keystone."""
    if conf.api.auth_strategy != "keystone":
        if conf.keystone_authtoken.auth_url:
            raise ConfigError("[keystone_authtoken] needs [api] auth_strategy = keystone")
        return None
    try:
        from conductor.api.keystone import KeystoneTokens
    except ImportError as error:
        raise ConfigError(
            f"[api] auth_strategy = keystone needs the {error.name} package: "
            "install Hostler with its [keystone] extra"
        ) from None
    return KeystoneTokens(conf.keystone_authtoken).authenticate
