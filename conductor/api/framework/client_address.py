"""Which address a request came from."""

import ipaddress
from collections.abc import Mapping
from typing import Any

from oslo_config.cfg import ConfigOpts

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def client_address(conf: ConfigOpts, environ: Mapping[str, Any]) -> str:
    """For counting: one machine may have a whole IPv6 /64."""
    address = _address(conf, environ)
    if isinstance(address, ipaddress.IPv6Address):
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address or "unknown")


def exact_address(conf: ConfigOpts, environ: Mapping[str, Any]) -> str:
    if "HTTP_X_FORWARDED_FOR" not in environ:
        return str(environ.get("REMOTE_ADDR", "")).removeprefix("::ffff:")
    return str(_address(conf, environ) or "")


def _address(conf: ConfigOpts, environ: Mapping[str, Any]) -> _Address | None:
    """Only a trusted proxy's word is taken, and each proxy adds to the end of the header."""
    proxies = [ipaddress.ip_network(text) for text in conf.identity.trusted_proxies]
    address = _parse(environ.get("REMOTE_ADDR", ""))
    hops = environ.get("HTTP_X_FORWARDED_FOR", "").split(",")
    while address and hops and any(address in proxy for proxy in proxies):
        if (earlier := _parse(hops.pop())) is None:
            break
        address = earlier
    return address


def _parse(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
