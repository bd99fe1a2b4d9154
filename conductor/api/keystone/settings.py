"""Checks [keystone_authtoken] as a whole, and puts it as keystonemiddleware takes it."""

from typing import Any

from keystoneauth1 import loading

from hostler.conf.options.keystone import GROUP, KEYSTONE_AUTHTOKEN, LOGIN
from hostler.model.errors import ConfigError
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
        tls.PemFile(given.get(name), f"[{GROUP}] {name}")
        for name in ("cafile", "certfile", "keyfile")
    )
    tls.client_context(*files)
    if options.insecure and options.cafile:
        raise ConfigError(f"[{GROUP}] cafile would be ignored, since insecure is true")
    if (options.cache_security_strategy != "None") != bool(options.cache_secret_key):
        raise ConfigError(f"[{GROUP}] cache_security_strategy and cache_secret_key go together")
    if options.token_cache_time <= 0:
        if options.memcached_servers:
            raise ConfigError(f"[{GROUP}] memcached_servers needs a token_cache_time above 0")
        given["token_cache_time"] = -1  # to the middleware, 0 means for ever
    given.setdefault("www_authenticate_uri", options.auth_url)
    return given


def _check_login(given: dict[str, Any]) -> None:
    kind = given["auth_type"]
    taken = {option.dest for option in loading.get_auth_plugin_conf_options(kind)}
    for option in LOGIN:
        if option.dest in given and option.dest not in taken:
            raise ConfigError(f"[{GROUP}] {option.dest} does not go with auth_type = {kind}")
    needs = [("auth_url",), *(_FOR_PASSWORD if "password" in kind else _FOR_CREDENTIAL)]
    needs += [names for name, names in _FOR_NAMES.items() if name in given]
    for names in needs:
        if not given.keys() & names:
            raise ConfigError(f"[{GROUP}] needs {' or '.join(names)}")
