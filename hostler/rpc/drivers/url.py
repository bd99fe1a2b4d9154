"""Reading `transport_url`. No message quotes the URL as written, since it may hold a password."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from hostler.model.errors import ConfigError

SENTINEL_SCHEMES = ("redis+sentinel", "rediss+sentinel")
SCHEMES = ("rabbit", "redis", "rediss", *SENTINEL_SCHEMES, "redis+unix", "file")
DEFAULT_PREFIX = "hostler"
_ESCAPE_HINT = "percent-encode any of / ? # , @ [ ] & + in a password"
_PARAMETERS = {"redis+unix": ("prefix", "db")} | dict.fromkeys(
    SENTINEL_SCHEMES, ("prefix", "db", "sentinel_username", "sentinel_password")
)

T = TypeVar("T")


class Host(NamedTuple):
    name: str
    port: int | None
    username: str | None
    password: str | None


class BrokerUrl(NamedTuple):
    scheme: str
    hosts: tuple[Host, ...]
    path: str
    prefix: str
    database: int
    masked: str
    # The sentinels' own login. That of each host is for the Redis servers that they watch.
    sentinel_username: str | None = None
    sentinel_password: str | None = None

    @property
    def place(self) -> tuple[object, ...]:
        """Equal for two URLs that plainly lead to the same queues, whoever logs in."""
        usual_port = 26379 if self.scheme in SENTINEL_SCHEMES else 6379
        usual_port = 5672 if self.scheme == "rabbit" else usual_port
        addresses = frozenset((host.name, host.port or usual_port) for host in self.hosts)
        path = "" if self.scheme in ("redis", "rediss") else self.path.strip("/")
        return addresses, path, self.database, self.prefix


def parse(url: str) -> BrokerUrl:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise _malformed(f"it is not a URL; {_ESCAPE_HINT}") from None
    scheme, path = parts.scheme, unquote(parts.path)
    if scheme not in SCHEMES or not url.strip()[len(scheme) :].startswith("://"):
        raise _malformed(f"it must start with one of {', '.join(f'{s}://' for s in SCHEMES)}")
    on_network = scheme not in ("redis+unix", "file")
    if "#" in url or "@" in parts.query or (on_network and "@" in parts.path):
        raise _malformed(_ESCAPE_HINT)

    hosts = tuple(_host(netloc) for netloc in parts.netloc.split(","))
    if len(hosts) > 1 and scheme not in ("rabbit", *SENTINEL_SCHEMES):
        raise _malformed(f"{scheme}:// takes one host; {_ESCAPE_HINT}")
    if on_network and not all(host.name for host in hosts):
        raise _malformed("it names no host")
    if scheme == "rabbit" and not all(host.username and host.password for host in hosts):
        raise _malformed("each host needs a login, as in rabbit://USER:PASSWORD@HOST/")
    if not on_network:
        has_host = parts.netloc if scheme == "file" else hosts[0].name or hosts[0].port
        if has_host or not path.strip("/") or "\0" in path:
            raise _malformed(f"it must give an absolute path, as in {scheme}:///var/lib/hostler/x")

    if scheme in SENTINEL_SCHEMES:
        hosts = _sentinels(hosts, path)

    query = _query(parts)
    in_path = scheme in ("redis", "rediss")
    database = (path.strip("/") or "0") if in_path else query.get("db", "0")
    if not (database.isascii() and database.isdigit() and len(database) < 10):
        raise _malformed("the Redis database must be a number")
    prefix = query.get("prefix", DEFAULT_PREFIX)
    plain = prefix.replace("-", "a").replace("_", "a")
    if not (plain.isascii() and plain.isalnum() and len(prefix) <= 64):
        raise _malformed("the prefix must be 1 to 64 letters, digits, '-' or '_'")
    username, password = query.get("sentinel_username"), query.get("sentinel_password")
    if username and not password:
        raise _malformed("sentinel_username needs sentinel_password")
    return BrokerUrl(scheme, hosts, path, prefix, int(database), _mask(parts), username, password)


def _sentinels(hosts: tuple[Host, ...], path: str) -> tuple[Host, ...]:
    """The hosts, each with the login that is written before the first."""
    if not path.strip("/"):
        raise _malformed("it must name the master, as in redis+sentinel://HOST,HOST,HOST/MASTER")
    username, password = hosts[0].username, hosts[0].password
    if {(host.username, host.password) for host in hosts} - {(username, password), (None, None)}:
        raise _malformed("it takes one login, that of the Redis servers, before the first host")
    return tuple(host._replace(username=username, password=password) for host in hosts)


def _host(netloc: str) -> Host:
    try:
        parts = urlsplit(f"//{netloc}")
        port = parts.port
    except ValueError:
        raise _malformed(f"the port must be a number up to 65535; {_ESCAPE_HINT}") from None
    if parts.username and parts.password is None:
        raise _malformed("a login is written USER:PASSWORD@ or :PASSWORD@")
    username, password = unquote(parts.username or ""), unquote(parts.password or "")
    return Host(parts.hostname or "", port, username or None, password or None)


def _query(parts: SplitResult) -> dict[str, str]:
    known = _PARAMETERS.get(parts.scheme, ("prefix",))
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    for name in query:
        if name not in known:
            # After a password, it may be the rest of that.
            which = f"; {_ESCAPE_HINT}" if "sentinel_password" in query else f" {name!r}"
            raise _malformed(f"unknown parameter{which}; it takes {', '.join(known)}")
    return query


def _mask(parts: SplitResult) -> str:
    hosts = []
    for netloc in parts.netloc.split(","):
        login, at, address = netloc.rpartition("@")
        hosts.append(f"{login.partition(':')[0]}:***@{address}" if at else address)
    return f"{parts.scheme}://{','.join(hosts)}{parts.path}"


def _malformed(reason: str) -> ConfigError:
    return ConfigError(f"[DEFAULT] transport_url is wrong: {reason}")


class Failover:
    """All of a process's connections share one, so that each is spared what another has found."""

    def __init__(self, hosts: tuple[Host, ...]) -> None:
        self._hosts = hosts
        self._changed_at = -math.inf

    @property
    def preferred(self) -> Host:
        return self._hosts[0]

    @property
    def seconds_since_failover(self) -> float:
        return time.monotonic() - self._changed_at

    def demote(self, host: Host) -> None:
        if self._hosts[0] == host and len(self._hosts) > 1:
            self._hosts = (*self._hosts[1:], host)
            self._changed_at = time.monotonic()

    def connect(self, connect_to: Callable[[Host], T]) -> T:
        """Try each in turn. If none answers, raise the last one's error."""
        *others, last = self._hosts
        for host in others:
            with suppress(Exception):
                return connect_to(host)
            self.demote(host)
        return connect_to(last)
