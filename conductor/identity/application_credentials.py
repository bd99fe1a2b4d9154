"""Application credentials, and the access rules that narrow them."""

import hashlib
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from conductor.context import Context, find_marker, read, transaction, walk
from conductor.identity.accounts import Fields, find_user, fresh_token, search_by_name
from conductor.identity.roles import fixed_id
from hostler.auth.credential_secrets import new_secret
from hostler.auth.tokens import Token
from hostler.ledger import application_credentials as credentials
from hostler.ledger.session import Reader, Transaction
from hostler.model.application_credentials import AccessRule, ApplicationCredential
from hostler.model.errors import Conflict, Forbidden, Invalid, NotFound

MOST_RULES = 50  # of one credential
MOST_RULES_OF_A_USER = 1000


class WithRules(NamedTuple):
    credential: ApplicationCredential
    rules: list[AccessRule]


def create(
    context: Context,
    user_id: str,
    fields: Fields,
    roles: Sequence[Mapping[str, str]],
    rules: Sequence[Mapping[str, str]],
    chosen_secret: str | None,
) -> tuple[WithRules, str]:
    """Gives its secret too. A role has an `id` or a `name`; a rule an `id` or all its fields."""
    context.require(context.rule, user_id=user_id)
    if user_id != context.caller.user_id:
        raise Forbidden("An application credential can be created only for oneself.")
    if not context.caller.project_id:
        raise Forbidden("This request needs a token that is scoped to a project.")
    carried = sorted({_own_role(context, each) for each in roles} or context.caller.roles)
    wanted = {rule.id: rule for rule in (_rule_from(user_id, each) for each in rules)}
    secret, secret_hash = _hashed(context, chosen_secret)
    credential = ApplicationCredential(
        id=uuid.uuid4().hex,
        user_id=user_id,
        project_id=context.caller.project_id,
        roles=tuple(carried),
        secret_hash=secret_hash,
        access_rule_ids=tuple(wanted),
        **fields,
    )
    with transaction(context) as tx:
        # A token that is good now shows that its user still has these roles.
        _refuse_restricted(fresh_token(context, tx))
        _make_room(tx, user_id, context.conf.identity.max_application_credentials)
        if credentials.find(tx, user_id=user_id, name=credential.name):
            raise Conflict(f"There is already an application credential named {credential.name}.")
        stored = _store_rules(tx, user_id, wanted.values())
        credentials.add(tx, credential)
    context.log_fields["target"] = credential.id
    return WithRules(credential, stored), secret


def search(
    context: Context, user_id: str, equal: Fields, marker: str | None
) -> Iterator[WithRules]:
    with read(context) as db:
        find_user(context, db, user_id)
    found = search_by_name(context, partial(credentials.find, user_id=user_id), equal, marker)
    return (with_rules(context, each) for each in found)


def get(context: Context, user_id: str, credential_id: str) -> WithRules:
    with read(context) as db:
        credential = _find(context, db, user_id, credential_id)
    return with_rules(context, credential)


def delete(context: Context, user_id: str, credential_id: str) -> None:
    with transaction(context) as tx:
        _refuse_restricted(fresh_token(context, tx))
        credentials.delete(tx, id=_find(context, tx, user_id, credential_id).id)
    context.backend.tokens.forget()


def with_rules(context: Context, credential: ApplicationCredential) -> WithRules:
    if not credential.access_rule_ids:
        return WithRules(credential, [])
    with read(context) as db:
        return WithRules(credential, credentials.rules_of(db, credential))


def search_rules(
    context: Context, user_id: str, equal: Fields, marker: str | None
) -> Iterator[AccessRule]:
    def marked(db: Reader, id_: str) -> AccessRule | None:
        return next(iter(credentials.find_rules(db, user_id=user_id, id=id_)), None)

    def read_page(db: Reader, last: AccessRule | None, most: int) -> list[AccessRule]:
        return credentials.find_rules(db, last.id if last else None, most, user_id=user_id, **equal)

    with read(context) as db:
        find_user(context, db, user_id)
    return walk(context, read_page, find_marker(context, marker, marked))


def get_rule(context: Context, user_id: str, rule_id: str) -> AccessRule:
    with read(context) as db:
        return _find_rule(context, db, user_id, rule_id)


def delete_rule(context: Context, user_id: str, rule_id: str) -> None:
    with transaction(context) as tx:
        _refuse_restricted(fresh_token(context, tx))
        if name := credentials.a_user_of(tx, _find_rule(context, tx, user_id, rule_id)):
            raise Forbidden(f"The application credential {name} has this rule. Delete that first.")
        credentials.delete_rules(tx, id=rule_id)


def _hashed(context: Context, chosen: str | None) -> tuple[str, str]:
    """Logins wait for the same hasher, so a user's many creates must not queue there."""
    with context.backend.logins.take(context.caller.user_id):
        return new_secret(chosen)


def _own_role(context: Context, given: Mapping[str, str]) -> str:
    for name in context.caller.roles:
        if given.get("id", fixed_id(name)) == fixed_id(name) and (
            given.get("name", name).lower() == name.lower()
        ):
            return name
    raise Invalid(
        f"Your token does not have the role {given.get('name') or given['id']}. An application "
        f"credential may have only these: {', '.join(sorted(context.caller.roles))}."
    )


def _rule_from(user_id: str, given: Mapping[str, str]) -> AccessRule:
    """Equal rules of one user are one. One that is given by its id alone has no path."""
    fields = {name: given.get(name, "") for name in ("service", "method", "path")}
    digest = hashlib.sha256(msgspec.json.encode([user_id, fields])).hexdigest()[:32]
    return AccessRule(id=digest if fields["path"] else given["id"], user_id=user_id, **fields)


def _store_rules(tx: Transaction, user_id: str, wanted: Collection[AccessRule]) -> list[AccessRule]:
    found = credentials.get_rules(tx, [rule.id for rule in wanted])
    known = {id_: rule for id_, rule in found.items() if rule.user_id == user_id}
    if new := [rule for rule in wanted if rule.id not in known]:
        for rule in new:
            if not rule.path:
                raise _no_rule(rule.id)
        if credentials.count_rules(tx, user_id=user_id) + len(new) > MOST_RULES_OF_A_USER:
            raise Forbidden(
                f"A user may have {MOST_RULES_OF_A_USER} access rules at most. "
                "Delete those that no application credential has."
            )
        credentials.add_rules(tx, new)
    return [known.get(rule.id, rule) for rule in wanted]


def _make_room(tx: Transaction, user_id: str, most: int) -> None:
    """Expired ones give way, so that a fleet that makes one for each job need not delete them."""
    count = credentials.count(tx, user_id=user_id)
    if count >= most and count - credentials.delete_expired(tx, user_id) >= most:
        raise Forbidden(
            f"A user may have {most} application credentials at most "
            "([identity] max_application_credentials)."
        )


def _refuse_restricted(token: Token) -> None:
    if token.restricted:
        raise Forbidden(
            "A restricted application credential cannot create or delete application credentials "
            "or access rules. Log in with a password."
        )


def _find(context: Context, db: Reader, user_id: str, credential_id: str) -> ApplicationCredential:
    context.require(context.rule, user_id=user_id)
    for credential in credentials.find(db, user_id=user_id, id=credential_id):
        return credential
    raise NotFound(f"Could not find application credential: {credential_id}.")


def _find_rule(context: Context, db: Reader, user_id: str, rule_id: str) -> AccessRule:
    context.require(context.rule, user_id=user_id)
    for rule in credentials.find_rules(db, user_id=user_id, id=rule_id):
        return rule
    raise _no_rule(rule_id)


def _no_rule(rule_id: str) -> NotFound:
    return NotFound(f"Could not find access rule: {rule_id}.")
