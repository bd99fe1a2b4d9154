"""What every change to an account shares."""

from collections.abc import Iterator
from contextlib import contextmanager

from conductor.api.framework import fields
from conductor.api.framework.faults import HttpError
from conductor.api.framework.routes import Request
from conductor.api.identity.views import DOMAIN
from hostler.ledger import identity
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict

DESCRIPTION = fields.nullable(fields.text(0, 1024))
ENABLED = {"type": "boolean", "description": "true or false"}
THE_DOMAIN = fields.nullable(fields.choice(DOMAIN["id"]))
NO_OPTIONS = fields.record({})


@contextmanager
def changing(request: Request) -> Iterator[Transaction]:
    """A transaction that is undone if it would leave the cloud with no admin."""
    with request.ledger.transaction() as tx:
        # Or an admin who was just disabled could undo that through another conductor.
        if not request.backend.tokens.verify_afresh(tx, request.header("X-Auth-Token") or ""):
            raise HttpError(401, "This request needs a valid token in X-Auth-Token.")
        had_admin = identity.an_admin_can_log_in(tx)
        yield tx
        if had_admin and not identity.an_admin_can_log_in(tx):
            raise Conflict(
                "This would leave no admin who can log in. First give the admin role to "
                "another enabled user who has a password, in an enabled project."
            )
    request.backend.tokens.forget()
