"""TLS to a database server, as the parameters of `[database] connection` ask for it.

Left alone, a driver that is given an authority may still go without TLS, or accept any name.
"""

import logging
import ssl
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine.urls import parameter, wrong
from hostler.runtime import tls

LOG = logging.getLogger(__name__)

_POSTGRESQL_FILES = ("sslrootcert", "sslcert", "sslkey")
_POSTGRESQL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_MARIADB_FILES = ("ssl_ca", "ssl_cert", "ssl_key")


def for_postgresql(url: sa.URL) -> dict[str, Any]:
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


def for_mariadb(url: sa.URL) -> tuple[sa.URL, ssl.SSLContext | None]:
    """The URL without its TLS parameters, and the context that they describe."""
    names = [name for name in url.query if name.startswith("ssl")]
    for name in names:
        if name not in ("ssl", *_MARIADB_FILES):
            raise wrong(f"{name} is not supported; use ssl=true, {', '.join(_MARIADB_FILES)}")
    if (parameter(url, "ssl") or "true").lower() != "true":
        raise wrong("ssl must be true, or left out")
    context = tls.client_context(*_files(url, _MARIADB_FILES)) if names else None
    return url.difference_update_query(names), context


def explain(error: sa.exc.DBAPIError) -> str | None:
    """What went wrong in TLS, where the driver's own words do not say."""
    if "SSL error: certificate verify failed" in str(error.orig):  # all that libpq tells
        return "its certificate is not from a trusted authority, or has expired; check sslrootcert"
    return tls.explain(error, "ssl_ca")


def _files(url: sa.URL, names: tuple[str, ...]) -> list[tls.PemFile]:
    return [tls.PemFile(parameter(url, name), f"[database] connection's {name}") for name in names]
