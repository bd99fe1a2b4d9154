"""The extra DHCP options that a port may have, and how OVN spells each.

Names are those of Neutron's OVN driver. OVN parses a value as part of a logical flow, so each is
read whole here and written afresh.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address

from hostler.model.errors import Invalid
from hostler.model.networking.ports import DhcpOption

MOST_CHARACTERS = 768  # of a port's values for one IP version, since a reply is one packet

_Spelling = Callable[[str], str]  # it raises ValueError


def _parts(value: str) -> list[str]:
    return [part.strip() for part in value.strip("{}").replace(";", ",").split(",")]


def _addresses(kind: type[IPv4Address | IPv6Address], value: str) -> str:
    if "%" in value:
        raise ValueError
    return "{" + ", ".join(str(kind(part)) for part in _parts(value)) + "}"


def _next_server(value: str) -> str:
    """Clients send an IPv6 address here and expect no error, though DHCPv4 cannot carry it."""
    return str(address) if (address := ip_address(value)).version == 4 else ""


def _routes(value: str) -> str:
    parts = _parts(value)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return "{" + ", ".join(f"{IPv4Network(to)},{IPv4Address(via)}" for to, via in pairs) + "}"


def _number(least: int, most: int, value: str) -> str:
    if not least <= int(value) <= most:
        raise ValueError
    return str(int(value))


def _quoted(pattern: str, value: str) -> str:
    if not re.fullmatch(pattern, value):
        raise ValueError
    return f'"{value}"'


def _search_list(value: str) -> str:
    """ovn-controller checks neither the option's length, nor its buffer's for a lone letter."""
    if len(value) < 2 or len(value) + value.count(",") + 2 > 255:
        raise ValueError
    return _quoted(f"{_DOMAIN}(,{_DOMAIN})*", value)


_DOMAIN = r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*"
_IPV4 = partial(_addresses, IPv4Address), "IPv4 addresses, with commas"
_IPV6 = partial(_addresses, IPv6Address), "IPv6 addresses, with commas"
_TEXT = partial(_quoted, r"[ !#-\[\]-~]+"), "printable ASCII with no quote or backslash"
_NAME = partial(_quoted, _DOMAIN), "a domain name"
_NAMES = _search_list, "domain names, with commas, in 2 to 253 characters (a comma counts twice)"
_ROUTES = _routes, "an IPv4 prefix and a next hop for each route, with commas"

# By IP version and name: the option's code, OVN's name for it, its spelling, and what it must be.
_OPTIONS: dict[tuple[int, str], tuple[int, str, _Spelling, str]] = {
    (4, "router"): (3, "router", *_IPV4),
    (4, "dns-server"): (6, "dns_server", *_IPV4),
    (4, "log-server"): (7, "log_server", *_IPV4),
    (4, "domain-name"): (15, "domain_name", *_NAME),
    (4, "mtu"): (26, "mtu", partial(_number, 68, 65535), "from 68 to 65535"),
    (4, "ntp-server"): (42, "ntp_server", *_IPV4),
    (4, "lease-time"): (51, "lease_time", partial(_number, 60, 2**32 - 1), "60 seconds or more"),
    (4, "tftp-server"): (66, "tftp_server", *_TEXT),
    (4, "bootfile-name"): (67, "bootfile_name", *_TEXT),
    (4, "domain-search"): (119, "domain_search_list", *_NAMES),
    (4, "classless-static-route"): (121, "classless_static_route", *_ROUTES),
    (4, "tftp-server-address"): (150, "tftp_server_address", *_IPV4),
    (4, "path-prefix"): (210, "path_prefix", *_TEXT),
    (4, "wpad"): (252, "wpad", *_TEXT),
    (4, "server-ip-address"): (255, "next_server", _next_server, "an address"),
    (6, "dns-server"): (23, "dns_server", *_IPV6),
    (6, "domain-search"): (24, "domain_search", *_NAME),
}
_BY_CODE = {(version, str(row[0])): row for (version, _), row in _OPTIONS.items()}


def ovn_options(options: Iterable[DhcpOption], ip_version: int) -> dict[str, str]:
    """What these add to a subnet's `DHCP_Options.options`. Raises Invalid if OVN cannot."""
    spelled: dict[str, str] = {}
    for option in (each for each in options if each.ip_version == ip_version):
        key = ip_version, option.opt_name
        if (row := _OPTIONS.get(key) or _BY_CODE.get(key)) is None:
            served = ", ".join(name for version, name in _OPTIONS if version == ip_version)
            raise Invalid(
                f"extra_dhcp_opts: {option.opt_name} is not served for IPv{ip_version}. "
                f"These are: {served}."
            )
        _, name, spelling, wanted = row
        if name in spelled:
            raise Invalid(f"extra_dhcp_opts: {option.opt_name} is given twice.")
        try:
            spelled[name] = spelling(option.opt_value)
        except ValueError:
            raise Invalid(f"extra_dhcp_opts: {option.opt_name} must be {wanted}.") from None
    if sum(map(len, spelled.values())) > MOST_CHARACTERS:
        raise Invalid(f"extra_dhcp_opts: the values may have {MOST_CHARACTERS} characters in all.")
    return {name: value for name, value in spelled.items() if value}
