"""Checking a password that a client has sent."""

import ipaddress
import logging
import math
from collections.abc import Mapping

from conductor.api import fields
from conductor.api.call import Call
from conductor.api.faults import HttpError
from hostler.identity.passwords import verify_password
from hostler.identity.throttle import Throttled
from hostler.ledger import accounts
from hostler.model.accounts import User

LOG = logging.getLogger(__name__)

ANY_PASSWORD = fields.text(0, 4096)
NEW_PASSWORD = fields.text(1, 4096)

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def user_with_password(call: Call, key: Mapping[str, str] | None, password: str) -> User:
    """Whether or not `key` names an enabled user, the work and the refusal are the same."""
    user: User | None = None

    def is_right() -> bool:
        nonlocal user
        with call.ledger.read() as db:
            user = next(iter(accounts.find_users(db, enabled=True, **key)), None) if key else None
        return verify_password(password, user.password_hash if user else None)

    address = _client_address(call)
    try:
        if call.backend.logins.attempt(repr(key), address, is_right) and user:
            return user
    except Throttled as refusal:
        seconds = math.ceil(refusal.seconds)
        message = f"{refusal} Try again in {seconds} s."
        raise HttpError(429, message, {"Retry-After": str(seconds)}) from None
    who = f"user {user.id}" if user else "an unknown or disabled user"
    LOG.warning("A login as %s failed from %s", who, address)
    raise HttpError(401, "The user or the password is wrong.")


def _client_address(call: Call) -> str:
    """Only a trusted proxy's word is taken, and each proxy adds to the end of the header."""
    proxies = [ipaddress.ip_network(text) for text in call.conf.identity.trusted_proxies]
    address = _parse(call.environ.get("REMOTE_ADDR", ""))
    hops = (call.header("X-Forwarded-For") or "").split(",")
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
