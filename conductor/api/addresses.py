"""Which address a request came from."""

import ipaddress
from collections.abc import Mapping
from typing import Any

from oslo_config.cfg import ConfigOpts

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def client_address(conf: ConfigOpts, environ: Mapping[str, Any]) -> str:
    """Only a trusted proxy's word is taken, and each proxy adds to the end of the header."""
    proxies = [ipaddress.ip_network(text) for text in conf.identity.trusted_proxies]
    address = _parse(environ.get("REMOTE_ADDR", ""))
    hops = environ.get("HTTP_X_FORWARDED_FOR", "").split(",")
    while address and hops and any(address in proxy for proxy in proxies):
        if (earlier := _parse(hops.pop())) is None:
            break
        address = earlier
    if isinstance(address, ipaddress.IPv6Address):  # one machine may have a whole /64
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address or "unknown")


def _parse(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
