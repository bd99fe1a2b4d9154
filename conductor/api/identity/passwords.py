"""Checking a password that a client has sent."""

import logging
import math
from collections.abc import Mapping

from conductor.api.framework import fields, request_log
from conductor.api.framework.client_address import client_address
from conductor.api.framework.faults import HttpError
from conductor.api.framework.routes import Request
from hostler.auth.passwords import verify_password
from hostler.auth.throttle import Throttled
from hostler.ledger import identity
from hostler.model.identity import User

LOG = logging.getLogger(__name__)

ANY_PASSWORD = fields.text(0, 4096)
NEW_PASSWORD = fields.text(1, 4096)


def user_with_password(request: Request, key: Mapping[str, str] | None, password: str) -> User:
    """Whether or not `key` names an enabled user, the work and the refusal are the same."""
    user: User | None = None

    def is_right() -> bool:
        nonlocal user
        with request.ledger.read() as db:
            user = next(iter(identity.find_users(db, enabled=True, **key)), None) if key else None
        return verify_password(password, user.password_hash if user else None)

    address = client_address(request.conf, request.environ)
    try:
        with request.backend.limiter.logins.take((address, repr(key))):
            if request.backend.logins.attempt(repr(key), address, is_right) and user:
                return user
    except Throttled as refusal:
        seconds = math.ceil(refusal.seconds)
        message = f"{refusal} Try again in {seconds} s."
        raise HttpError(429, message, {"Retry-After": str(seconds)}) from None
    if user:
        request_log.note(request, for_user=user.id)
    who = f"user {user.id}" if user else "an unknown or disabled user"
    LOG.warning("A login as %s failed from %s", who, address)
    raise HttpError(401, "The user or the password is wrong.")
