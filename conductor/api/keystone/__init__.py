"""`[api] auth_strategy = keystone`: Keystone says who is asking, and the Identity API is off."""

from collections.abc import Callable, Mapping
from typing import Any

from oslo_config.cfg import ConfigOpts

from conductor.api.framework import faults
from conductor.api.framework.routes import Service
from hostler.model.errors import ConfigError
from hostler.model.identity import Caller

NO_IDENTITY = Service(
    "/identity",
    (),
    faults.identity_shape,
    absent={"identity": "its own Identity API while [api] auth_strategy is keystone"},
)


def authenticator(conf: ConfigOpts) -> Callable[[Mapping[str, Any], str], Caller] | None:
    """What finds the caller from a WSGI environment and a request id; None without Keystone."""
    if conf.api.auth_strategy != "keystone":
        if conf.keystone_authtoken.auth_url:
            raise ConfigError("[keystone_authtoken] needs [api] auth_strategy = keystone")
        return None
    try:
        from conductor.api.keystone.tokens import KeystoneTokens
    except ImportError as error:
        raise ConfigError(
            f"[api] auth_strategy = keystone needs the {error.name} package: "
            "install Hostler with its [keystone] extra"
        ) from None
    return KeystoneTokens(conf.keystone_authtoken).authenticate
