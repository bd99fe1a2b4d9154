"""TLS to a broker. The broker's certificate and its name are always verified."""

import re
import ssl

from oslo_config import cfg

from hostler.conf.options.broker import RABBIT_GROUP, REDIS_GROUP
from hostler.model.errors import ConfigError
from hostler.rpc.drivers.url import BrokerUrl
from hostler.runtime import tls

_HUNG_UP = re.compile("closed by server|unexpectedly closed|Socket closed")
_FILES = ("ssl_ca_file", "ssl_cert_file", "ssl_key_file")


def context_for(conf: cfg.ConfigOpts, url: BrokerUrl) -> ssl.SSLContext | None:
    """None for plain text. An option that promises TLS where there would be none is refused."""
    rabbit = conf[RABBIT_GROUP].ssl
    if rabbit and url.scheme != "rabbit":
        raise ConfigError(f"[{RABBIT_GROUP}] ssl needs a rabbit:// transport_url")
    context = None
    for group, wanted, switch in (
        (RABBIT_GROUP, rabbit, "ssl = true"),
        (REDIS_GROUP, url.scheme.startswith("rediss"), "a rediss:// transport_url"),
    ):
        files = [tls.PemFile(conf[group][name], f"[{group}] {name}") for name in _FILES]
        if wanted:
            context = tls.client_context(*files)
        elif given := [file.option for file in files if file.path]:
            raise ConfigError(f"{given[0]} needs {switch}")
    return context


def explained(error: Exception, group: str, secure: bool) -> Exception:
    """The error of a connection that failed as it began, in words that say what to mend."""
    if reason := tls.explain(error, f"[{group}] ssl_ca_file"):
        return OSError(reason)
    # A broker that hangs up at once may be gone before its reason has been read.
    if _HUNG_UP.search(str(error)) or any(
        isinstance(cause, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError)
        for cause in (error, error.__context__)
    ):
        hint = "check this client's certificate" if secure else "does that port need TLS?"
        return ConnectionError(f"it closed the connection before the login; {hint}")
    return error
