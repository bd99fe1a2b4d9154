"""Asks keystonemiddleware about a request's token.

The middleware does not wrap the application. It is shown a request that holds the method, the path
and the tokens alone, and the caller is read from the token that Keystone returned. So no header can
claim an identity, public routes never wait for Keystone, and errors keep each API's shape.
"""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from keystonemiddleware import auth_token
from oslo_config import cfg
from webob.exc import HTTPServiceUnavailable

from conductor.api.framework.faults import HttpError
from conductor.api.keystone import settings
from conductor.api.keystone.cache import TokenCache
from hostler.conf.options.keystone import GROUP
from hostler.model.errors import Forbidden, Unavailable
from hostler.model.identity import ROLES, Caller, with_implied
from hostler.runtime import tls

_TOKEN_HEADERS = ("HTTP_X_AUTH_TOKEN", "HTTP_X_SERVICE_TOKEN")
_TOKEN = re.compile(r"[!-~]{1,8192}")
_CACHE, _ACCEPTED = "hostler.token_cache", "hostler.accepted_token"


class _Middleware(auth_token.AuthProtocol):  # type: ignore[misc]
    def fetch_token(self, token: str, allow_expired: bool = False) -> Any:
        try:
            return super().fetch_token(token, allow_expired)
        except (HTTPServiceUnavailable, keystone_errors.ClientException) as error:
            cause = error.__context__ if isinstance(error, HTTPServiceUnavailable) else error
            reason = tls.explain(error, f"[{GROUP}] cafile") or cause
            raise Unavailable(f"Keystone ([{GROUP}]) cannot validate tokens: {reason}") from None


def _accept(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    """What the middleware calls if it lets the request through."""
    environ[_ACCEPTED].append(environ["keystone.token_info"]["token"])
    start_response("204 No Content", [])
    return ()


class KeystoneTokens:
    def __init__(self, options: Any) -> None:
        given = settings.checked(options)
        self._challenge = {"WWW-Authenticate": f'Keystone uri="{given["www_authenticate_uri"]}"'}
        self._cache = TokenCache()
        if not options.memcached_servers:
            given["cache"] = _CACHE
        # An application credential's access rules name a service, and this port serves two.
        self._middlewares = {
            kind: _Middleware(_accept, given | {"service_type": kind} | _no_files())
            for kind in ("compute", "image")
        }

    def authenticate(self, env: Mapping[str, Any], request_id: str) -> Caller:
        token = self._validate(env)
        if token is None:
            raise HttpError(
                401, "This request needs a valid token in X-Auth-Token.", self._challenge
            )
        if "project" not in token:
            raise Forbidden("This request needs a token that is scoped to a project.")
        roles = frozenset(role["name"].lower() for role in token.get("roles", ()))
        roles |= with_implied(roles.intersection(ROLES))
        return Caller(token["user"]["id"], token["project"]["id"], roles, request_id)

    def _validate(self, env: Mapping[str, Any]) -> dict[str, Any] | None:
        tokens = {name: env[name] for name in _TOKEN_HEADERS if env.get(name)}
        if not all(_TOKEN.fullmatch(token) for token in tokens.values()):
            return None
        kind, _, path = env["PATH_INFO"].removeprefix("/").partition("/")
        accepted: list[dict[str, Any]] = []
        request = tokens | {
            "REQUEST_METHOD": env["REQUEST_METHOD"],
            "PATH_INFO": f"/{path}",
            "SERVER_NAME": "hostler",
            "SERVER_PORT": "80",
            "wsgi.url_scheme": "http",
            "wsgi.input": io.BytesIO(),
            _CACHE: self._cache,
            _ACCEPTED: accepted,
        }
        self._middlewares["image" if kind == "image" else "compute"](request, lambda *_: None)
        return accepted[0] if accepted else None


def _no_files() -> dict[str, Any]:
    """Without options of its own, the middleware would read the process's global ones."""
    conf = cfg.ConfigOpts()
    conf([], project="hostler", default_config_files=[], default_config_dirs=[], use_env=False)
    return {"oslo_config_config": conf}
