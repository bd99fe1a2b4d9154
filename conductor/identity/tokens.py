"""Logging in, and looking at or revoking a token."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from conductor.context import Context, read, snapshot
from conductor.identity.accounts import changing, user_with_password
from hostler.auth.tokens import Token
from hostler.ledger import identity
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, Unauthorized
from hostler.model.identity import Project, User, with_implied

MOST_RESCOPES = 16

Key = Mapping[str, Any] | None  # an id or a name to look up; None finds nothing


def log_in(context: Context, key: Key, password: str, address: str) -> tuple[User, Token]:
    user = user_with_password(context, key, password, address)
    now = context.now
    return user, Token(
        user_id=user.id,
        user_epoch=user.epoch,  # read with the hash, so a change of password meanwhile ends it
        methods=("password",),
        issued_at=now,
        expires_at=now + context.conf.identity.token_expiration,
    )


def rescope(context: Context, text: str) -> tuple[User, Token]:
    with snapshot(context) as db:
        old = context.backend.tokens.verify_afresh(db, text)
        if old is None:
            raise Unauthorized("The token is not valid.")
        (user,) = identity.find_users(db, id=old.user_id)
    if len(old.ancestors) >= MOST_RESCOPES:
        raise Unauthorized(f"The token comes of {MOST_RESCOPES} trades in a row. Log in again.")
    return user, Token(
        user_id=user.id,
        user_epoch=old.user_epoch,
        methods=("token", "password"),
        issued_at=context.now,
        expires_at=old.expires_at,  # rescoping must not put off the end
        ancestors=(*old.ancestors, old.audit_id),
    )


def scoped(context: Context, token: Token, key: Key) -> tuple[Token, Project | None]:
    """The token for that project, or as it is if its user has no role there."""
    with read(context) as db:
        for project in identity.find_projects(db, enabled=True, **key) if key else ():
            if grants := identity.find_grants(db, user_id=token.user_id, project_id=project.id):
                return replace(
                    token,
                    project_id=project.id,
                    project_epoch=project.epoch,
                    roles=with_implied(grant.role for grant in grants),
                    grant_ids=frozenset(grant.id for grant in grants),
                ), project
    return token, None


def get(context: Context, text: str) -> tuple[Token, User, Project | None]:
    with snapshot(context) as db:
        token = _find(context, db, text)
        (user,) = identity.find_users(db, id=token.user_id)
        return token, user, next(iter(identity.find_projects(db, id=token.project_id)), None)


def revoke(context: Context, text: str) -> None:
    with changing(context) as tx:
        token = _find(context, tx, text)
        context.log_fields.update(target=token.audit_id, for_user=token.user_id)
        identity.revoke_token(tx, token.audit_id, token.expires_at)


def _find(context: Context, db: Reader, text: str) -> Token:
    token = context.backend.tokens.verify_afresh(db, text)
    if token is None:
        raise NotFound("X-Subject-Token does not hold a valid token.")
    context.require(context.rule, token.project_id, token.user_id)
    return token
