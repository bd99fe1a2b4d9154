"""Reading `[database] connection`. Each parameter is honoured, or refused by name."""

import re
from collections.abc import Collection
from urllib.parse import unquote

import sqlalchemy as sa

from hostler.conf.ini import suggestion
from hostler.model.errors import ConfigError

# The user and the password end where SQLAlchemy has them end.
_PARTS = re.compile(r"([\w+]+://(?:[^:/]*(?::[^@]*)?@)?)([^/?]*)(.*)", re.DOTALL)
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::(\d+))?")
_MOST = 2**31 - 1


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
