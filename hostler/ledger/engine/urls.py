"""Reading `[database] connection`. Each parameter is honoured, or refused by name.

Left alone, a driver that is given an authority may still go without TLS, or accept any name.
"""

import logging
import re
import ssl
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa

from hostler.model.errors import ConfigError
from hostler.runtime import tls
from hostler.runtime.text import suggestion

# The user and the password end where SQLAlchemy has them end.
_PARTS = re.compile(r"([\w+]+://(?:[^:/]*(?::[^@]*)?@)?)([^/?]*)(.*)", re.DOTALL)
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::(\d+))?")
_MOST = 2**31 - 1

LOG = logging.getLogger(__name__)
_POSTGRESQL_FILES = ("sslrootcert", "sslcert", "sslkey")
_POSTGRESQL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_MARIADB_FILES = ("ssl_ca", "ssl_cert", "ssl_key")


def parse(text: str) -> sa.URL:
    """libpq's list of hosts, which SQLAlchemy cannot read, becomes `host` and `port` parameters."""
    parts = _PARTS.fullmatch(text)
    hosts = parts[2].split(",") if parts and "," in parts[2] else []
    try:
        url = sa.make_url(parts[1] + parts[3] if parts and hosts else text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            "[database] connection is not a URL such as sqlite:////path/ledger.db"
        ) from None
    if not hosts:
        return url
    if url.get_backend_name() != "postgresql":
        raise wrong("only PostgreSQL takes a list of hosts; name a proxy or a floating address")
    if "host" in url.query or "port" in url.query:
        raise wrong("with a list of hosts, leave out the parameters host and port")
    found = [match for host in hosts if (match := _HOST.fullmatch(host))]
    if len(found) < len(hosts):
        raise wrong("write a list of hosts as HOST:PORT,HOST:PORT")
    return url.update_query_dict(
        {
            "host": ",".join(unquote(match[1] or match[2]) for match in found),
            "port": ",".join(match[3] or "" for match in found),
        }
    )


def label(url: sa.URL) -> str:
    """For messages. It leaves out the password and the parameters, but for a list of hosts."""
    if not url.host and isinstance(hosts := url.query.get("host"), str) and "," in hosts:
        url = url.set(host=hosts)
    return url.render_as_string(hide_password=True).partition("?")[0]


def parameter(url: sa.URL, name: str) -> str | None:
    value = url.query.get(name)
    if isinstance(value, tuple):
        raise wrong(f"{name} is given twice")
    return value


def number(url: sa.URL, name: str, least: int = 0) -> int | None:
    text = parameter(url, name)
    if text is None:
        return None
    if not (re.fullmatch(r"[0-9]{1,10}", text) and least <= int(text) <= _MOST):
        raise wrong(f"{name} must be a whole number from {least} to {_MOST}")
    return int(text)


def refuse_unknown(url: sa.URL, known: Collection[str], repeatable: Collection[str] = ()) -> None:
    for name in url.query:
        if name not in known:
            raise wrong(f"no such parameter as {name}{suggestion(name, known)}")
        if name not in repeatable:
            parameter(url, name)


def require_utf8(url: sa.URL, name: str) -> None:
    value = parameter(url, name)
    if value and value.lower().replace("-", "") not in ("utf8", "utf8mb4"):
        raise wrong(f"{name} must be UTF-8, since names may hold any character; leave it out")


def wrong(problem: str) -> ConfigError:
    return ConfigError(f"[database] connection: {problem}")


def tls_for_postgresql(url: sa.URL) -> dict[str, Any]:
    """What to add to psycopg's arguments."""
    mode = parameter(url, "sslmode")
    if mode not in (None, *_POSTGRESQL_MODES):
        raise wrong(f"sslmode must be one of {', '.join(_POSTGRESQL_MODES)}")
    ca, cert, key = _files(url, _POSTGRESQL_FILES)
    if not (ca.path or cert.path or key.path):
        if mode == "require":
            LOG.warning("[database] connection does not verify the server: use sslrootcert")
        return {}
    if mode in ("disable", "allow", "prefer"):
        raise wrong(f"sslmode={mode} allows a connection without TLS; leave it out")
    if mode not in (None, "verify-full"):
        LOG.warning("[database] connection does not verify the server's name: leave out sslmode")
    # libpq reads the files itself, but only once it has reached a server.
    tls.client_context(ca._replace(path=None) if ca.path == "system" else ca, cert, key)
    # Kerberos encryption, which libpq prefers, would take the place of TLS.
    if parameter(url, "gssencmode") not in (None, "disable"):
        raise wrong("gssencmode allows a connection without TLS; leave it out")
    return {"sslmode": mode or "verify-full", "gssencmode": "disable"}


def tls_for_mariadb(url: sa.URL) -> tuple[sa.URL, ssl.SSLContext | None]:
    """The URL without its TLS parameters, and the context that they describe."""
    names = [name for name in url.query if name.startswith("ssl")]
    for name in names:
        if name not in ("ssl", *_MARIADB_FILES):
            raise wrong(f"{name} is not supported; use ssl=true, {', '.join(_MARIADB_FILES)}")
    if (parameter(url, "ssl") or "true").lower() != "true":
        raise wrong("ssl must be true, or left out")
    context = tls.client_context(*_files(url, _MARIADB_FILES)) if names else None
    return url.difference_update_query(names), context


def explain_tls(error: sa.exc.DBAPIError) -> str | None:
    """What went wrong in TLS, where the driver's own words do not say."""
    if "SSL error: certificate verify failed" in str(error.orig):  # all that libpq tells
        return "its certificate is not from a trusted authority, or has expired; check sslrootcert"
    return tls.explain(error, "ssl_ca")


def _files(url: sa.URL, names: tuple[str, ...]) -> list[tls.PemFile]:
    return [tls.PemFile(parameter(url, name), f"[database] connection's {name}") for name in names]
