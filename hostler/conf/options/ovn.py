"""Options of the conductor's connections to OVN."""

from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from oslo_config.cfg import Opt

from hostler.conf import types


class Remote(NamedTuple):
    """One server of a database."""

    method: str  # ssl, tcp or unix
    place: str  # a host, or a socket's path
    port: int = 0

    def __str__(self) -> str:
        if self.method == "unix":
            return f"unix:{self.place}"
        host = f"[{self.place}]" if ":" in self.place else self.place
        return f"{self.method}:{host}:{self.port}"


def remotes(text: str) -> tuple[Remote, ...]:
    return tuple(_remote(each.strip()) for each in text.split(","))


def _remote(text: str) -> Remote:
    method, _, rest = text.partition(":")
    if method == "unix" and rest.startswith("/"):
        return Remote(method, rest)
    url = urlsplit(f"//{rest}")
    if method not in ("ssl", "tcp") or not (url.hostname and url.port) or url.netloc != rest:
        raise ValueError
    if method == "tcp" and not ip_address(url.hostname).is_loopback:
        raise ValueError
    return Remote(method, url.hostname, url.port)


_REMOTES = types.Checked(
    "ssl:HOST:PORT, unix:/PATH or, for a loopback address only, tcp:ADDRESS:PORT; "
    "or several of them with commas between",
    remotes,
)

OVN = [
    Opt(
        "nb_connection",
        _REMOTES,
        help="OVN's northbound database, or each member of its cluster. Without it, only "
        "simulated hosts can carry the networks of the Networking API.",
    ),
    Opt(
        "sb_connection",
        _REMOTES,
        help="OVN's southbound database, which says what chassis can be gateways. It is only read.",
    ),
    Opt("ca_file", types.PATH, help="For ssl:, the authority that signed the databases' keys."),
    Opt("cert_file", types.PATH, help="For ssl:, the conductor's certificate."),
    Opt("key_file", types.PATH, help="For ssl:, its private key, unless cert_file holds that too."),
    Opt(
        "check_host_name",
        types.BOOLEAN,
        default=True,
        help="Whether a database's certificate must list the HOST of its ssl:HOST:PORT. If not, "
        "whoever has a certificate from that authority can pose as the database.",
    ),
    Opt(
        "timeout",
        types.number(0.1, 600),
        default=10.0,
        help="Seconds for which a database may be silent before its next address is tried.",
    ),
    Opt(
        "dns_servers",
        types.IP_ADDRESSES,
        default=[],
        help="The DNS servers that DHCP gives on a subnet that names none.",
    ),
]
