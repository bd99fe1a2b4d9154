"""Asks keystonemiddleware about a request's token, when `[api] auth_strategy = keystone`.

The middleware does not wrap the application. It is shown a request that holds the method, the path
and the tokens alone, and the caller is read from the token that Keystone returned. So no header can
claim an identity, public routes never wait for Keystone, and errors keep each API's shape.
"""

import io
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any

from cachetools import TLRUCache
from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading
from keystonemiddleware import auth_token
from oslo_config import cfg
from webob.exc import HTTPServiceUnavailable

from conductor.api.framework.faults import no_valid_token
from hostler.conf.options.api import KEYSTONE_AUTHTOKEN, KEYSTONE_GROUP, KEYSTONE_LOGIN
from hostler.model.errors import ConfigError, Forbidden, Unavailable
from hostler.model.identity import ROLES, Caller, with_implied
from hostler.runtime import tls

_USER = ("username", "user_id")
_USER_DOMAIN = ("user_domain_name", "user_domain_id")
# One of each of these must be set.
_FOR_PASSWORD = [_USER, ("password",), ("project_name", "project_id", "system_scope")]
_FOR_CREDENTIAL = [
    ("application_credential_id", "application_credential_name"),
    ("application_credential_secret",),
]
_FOR_NAMES = {
    "username": _USER_DOMAIN,
    "project_name": ("project_domain_name", "project_domain_id"),
    "application_credential_name": _USER,
}


def checked(options: Any) -> dict[str, Any]:
    given = {each.dest: options[each.dest] for each in KEYSTONE_AUTHTOKEN}
    given = {name: value for name, value in given.items() if value is not None}
    _check_login(given)
    files = (
        tls.PemFile(given.get(name), f"[{KEYSTONE_GROUP}] {name}")
        for name in ("cafile", "certfile", "keyfile")
    )
    tls.client_context(*files)
    if options.insecure and options.cafile:
        raise ConfigError(f"[{KEYSTONE_GROUP}] cafile would be ignored, since insecure is true")
    if (options.cache_security_strategy != "None") != bool(options.cache_secret_key):
        raise ConfigError(
            f"[{KEYSTONE_GROUP}] cache_security_strategy and cache_secret_key go together"
        )
    if options.token_cache_time <= 0:
        if options.memcached_servers:
            raise ConfigError(
                f"[{KEYSTONE_GROUP}] memcached_servers needs a token_cache_time above 0"
            )
        given["token_cache_time"] = -1  # to the middleware, 0 means for ever
    given.setdefault("www_authenticate_uri", options.auth_url)
    return given


def _check_login(given: dict[str, Any]) -> None:
    kind = given["auth_type"]
    taken = {option.dest for option in loading.get_auth_plugin_conf_options(kind)}
    for option in KEYSTONE_LOGIN:
        if option.dest in given and option.dest not in taken:
            raise ConfigError(
                f"[{KEYSTONE_GROUP}] {option.dest} does not go with auth_type = {kind}"
            )
    needs = [("auth_url",), *(_FOR_PASSWORD if "password" in kind else _FOR_CREDENTIAL)]
    needs += [names for name, names in _FOR_NAMES.items() if name in given]
    for names in needs:
        if not given.keys() & names:
            raise ConfigError(f"[{KEYSTONE_GROUP}] needs {' or '.join(names)}")


MOST_TOKENS = 10_000


class TokenCache:
    """The middleware's own is unbounded, and reads all its entries for each request."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._lock = threading.Lock()
        # Each entry is a value, and for how many seconds it may be kept.
        self._entries = TLRUCache[str, tuple[bytes, int]](
            MOST_TOKENS, lambda _, entry, now: now + entry[1], clock
        )

    def get(self, key: str) -> bytes | None:
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def set(self, key: str, value: bytes, time: int) -> None:
        with self._lock:
            self._entries[key] = value, time


_TOKEN_HEADERS = ("HTTP_X_AUTH_TOKEN", "HTTP_X_SERVICE_TOKEN")
_TOKEN = re.compile(r"[!-~]{1,8192}")
_CACHE, _ACCEPTED = "hostler.token_cache", "hostler.accepted_token"


class _Middleware(auth_token.AuthProtocol):  # type: ignore[misc]
    def fetch_token(self, token: str, allow_expired: bool = False) -> Any:
        try:
            return super().fetch_token(token, allow_expired)
        except (HTTPServiceUnavailable, keystone_errors.ClientException) as error:
            cause = error.__context__ if isinstance(error, HTTPServiceUnavailable) else error
            reason = tls.explain(error, f"[{KEYSTONE_GROUP}] cafile") or cause
            raise Unavailable(
                f"Keystone ([{KEYSTONE_GROUP}]) cannot validate tokens: {reason}"
            ) from None


def _accept(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    """What the middleware calls if it lets the request through."""
    environ[_ACCEPTED].append(environ["keystone.token_info"]["token"])
    start_response("204 No Content", [])
    return ()


class KeystoneTokens:
    def __init__(self, options: Any) -> None:
        given = checked(options)
        self._url = given["www_authenticate_uri"]
        self._cache = TokenCache()
        if not options.memcached_servers:
            given["cache"] = _CACHE
        # An application credential's access rules name a service, and this port serves three.
        self._middlewares = {
            kind: _Middleware(_accept, given | {"service_type": kind} | _no_files())
            for kind in ("compute", "image", "network")
        }

    def authenticate(self, env: Mapping[str, Any], request_id: str) -> Caller:
        token = self._validate(env)
        if token is None:
            raise no_valid_token(self._url)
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
        self._middlewares.get(kind, self._middlewares["compute"])(request, lambda *_: None)
        return accepted[0] if accepted else None


def _no_files() -> dict[str, Any]:
    """Without options of its own, the middleware would read the process's global ones."""
    conf = cfg.ConfigOpts()
    conf([], project="hostler", default_config_files=[], default_config_dirs=[], use_env=False)
    return {"oslo_config_config": conf}
