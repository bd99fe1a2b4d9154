"""Logging in, and looking at or revoking a token."""

import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from conductor.context import Context, read, snapshot
from conductor.identity.accounts import changing, user_with_password
from conductor.identity.application_credentials import WithRules, with_rules
from hostler.auth import credential_secrets
from hostler.auth.tokens import Token, new_audit_id
from hostler.ledger import application_credentials, assignments, identity
from hostler.ledger.session import Reader
from hostler.model.application_credentials import ApplicationCredential
from hostler.model.errors import Forbidden, NotFound, Unauthorized
from hostler.model.identity import Project, User, with_implied
from hostler.model.text.times import iso_time

LOG = logging.getLogger(__name__)

MOST_RESCOPES = 16
_TOO_MANY = "Too many logins have failed. The application credential may have been deleted."

Key = Mapping[str, Any] | None  # an id or a name to look up; None finds nothing


class Login(NamedTuple):
    """A token, with what it names."""

    token: Token
    user: User
    project: Project | None = None
    credential: WithRules | None = None


def log_in(context: Context, key: Key, password: str, address: str) -> Login:
    user = user_with_password(context, key, password, address)
    return Login(_new_token(context, user, "password"), user)


def log_in_as_application(
    context: Context, key: Mapping[str, str], user_key: Key, secret: str, address: str
) -> Login:
    """`key` is the credential's id, or else its name among those of the user with `user_key`."""
    credential = _credential_with_secret(context, key, user_key, secret, address)
    context.log_fields.update(user=credential.user_id, credential=credential.id)
    expires_at = credential.expires_at or math.inf
    if expires_at <= context.now:
        raise Unauthorized(f"The application credential expired at {iso_time(expires_at)}.")
    with snapshot(context) as db:
        held = assignments.of_user(db, credential.user_id, credential.project_id)
        user, project = identity.user_and_project(db, credential.user_id, credential.project_id)
    if not (user and user.enabled and project and project.enabled):
        raise Unauthorized("The application credential's project or user is disabled.")
    if not with_implied(each.role for each in held).issuperset(credential.roles):
        raise Unauthorized("The application credential has a role that its user no longer has.")
    token = _new_token(context, user, "application_credential")
    # It rests on no grant, since the credential goes with any of its roles.
    token = replace(
        token,
        project_id=project.id,
        project_epoch=project.epoch,
        roles=with_implied(credential.roles),
        expires_at=min(token.expires_at, expires_at),
        credential_id=credential.id,
        restricted=not credential.unrestricted,
        has_access_rules=bool(credential.access_rule_ids),
    )
    return Login(token, user, project, with_rules(context, credential))


def rescope(context: Context, text: str, wants_scope: bool) -> Login:
    """The token is unscoped, unless it comes of an application credential."""
    with snapshot(context) as db:
        old = context.backend.tokens.verify_afresh(db, text)
        if old is None:
            raise Unauthorized("The token is not valid.")
        login = _login_of(db, old)
    if len(old.ancestors) >= MOST_RESCOPES:
        raise Unauthorized(f"The token comes of {MOST_RESCOPES} trades in a row. Log in again.")
    # Its expiry stays, since rescoping must not put off the end.
    token = replace(
        old,
        methods=("token", old.methods[-1]),
        issued_at=context.now,
        audit_id=new_audit_id(),
        ancestors=(*old.ancestors, old.audit_id),
    )
    if not login.credential:
        unscoped = replace(token, project_id="", roles=frozenset(), grant_ids=frozenset())
        return Login(unscoped, login.user)
    if wants_scope:
        raise Forbidden("The token of an application credential cannot be given another scope.")
    return login._replace(token=token)


def scoped(context: Context, login: Login, key: Key) -> Login:
    """For that project, or as it is if its user has no role there."""
    with read(context) as db:
        for project in identity.find_projects(db, enabled=True, **key) if key else ():
            if held := assignments.of_user(db, login.user.id, project.id):
                held = assignments.one_for_each_role(held)  # or many groups would swell the token
                token = replace(
                    login.token,
                    project_id=project.id,
                    project_epoch=project.epoch,
                    roles=with_implied(each.role for each in held),
                    grant_ids=frozenset(each.id for each in held),
                )
                return Login(token, login.user, project)
    return login


def get(context: Context, text: str) -> Login:
    with snapshot(context) as db:
        return _login_of(db, _find(context, db, text))


def revoke(context: Context, text: str) -> None:
    with changing(context) as tx:
        token = _find(context, tx, text)
        context.log_fields.update(target=token.audit_id, for_user=token.user_id)
        identity.revoke_token(tx, token.audit_id, token.expires_at)


def _new_token(context: Context, user: User, method: str) -> Token:
    now = context.now
    return Token(
        user_id=user.id,
        user_epoch=user.epoch,  # read with the hash, so a change of password meanwhile ends it
        methods=(method,),
        issued_at=now,
        expires_at=now + context.conf.identity.token_expiration,
    )


def _credential_with_secret(
    context: Context, key: Mapping[str, str], user_key: Key, secret: str, address: str
) -> ApplicationCredential:
    """Only a right secret is quick. A wrong one is a wrong password, whatever `key` names."""
    with read(context) as db:
        found = _look_up(db, key, user_key)
    if found and credential_secrets.is_generated(secret, found.secret_hash):
        return found
    backend, name = context.backend, f"application credential {key!r} {user_key!r}"
    stored = found.secret_hash if found else None
    with backend.logins.take((address, name)):
        if found and backend.proven_secrets.recognise(address, found.secret_hash, secret):
            return found
        is_right = backend.throttle.attempt(
            name, address, lambda: credential_secrets.is_chosen(secret, stored), _TOO_MANY
        )
        if found and is_right:
            backend.proven_secrets.remember(address, found.secret_hash, secret)
            return found
    if found:
        context.log_fields.update(for_user=found.user_id, credential=found.id)
    which = f"application credential {found.id}" if found else "an unknown application credential"
    LOG.warning("A login with %s failed from %s", which, address)
    raise Unauthorized("The application credential does not exist, or its secret is wrong.")


def _look_up(db: Reader, key: Mapping[str, str], user_key: Key) -> ApplicationCredential | None:
    if "id" in key:
        return application_credentials.get(db, key["id"])
    for user in identity.find_users(db, **user_key) if user_key else ():
        return next(iter(application_credentials.find(db, user_id=user.id, name=key["name"])), None)
    return None


def _login_of(db: Reader, token: Token) -> Login:
    """The token has been verified in the same snapshot."""
    user, project = identity.user_and_project(db, token.user_id, token.project_id)
    assert user
    if token.credential_id and (found := application_credentials.get(db, token.credential_id)):
        credential = WithRules(found, application_credentials.rules_of(db, found))
        return Login(token, user, project, credential)
    return Login(token, user, project)


def _find(context: Context, db: Reader, text: str) -> Token:
    token = context.backend.tokens.verify_afresh(db, text)
    if token is None:
        raise NotFound("X-Subject-Token does not hold a valid token.")
    context.require(context.rule, token.project_id, token.user_id)
    return token
