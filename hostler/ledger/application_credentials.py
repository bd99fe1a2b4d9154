"""Application credentials, and their users' access rules."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from hostler.ledger.assignments import EFFECTIVE
from hostler.ledger.records import Records, among, execute_for, grouped, rows_for
from hostler.ledger.schema import access_rules, application_credentials
from hostler.ledger.session import Reader, Transaction
from hostler.model.application_credentials import AccessRule, ApplicationCredential
from hostler.model.identity import with_implied

_CREDENTIALS = Records(application_credentials, ApplicationCredential)
_RULES = Records(access_rules, AccessRule)
_stored = application_credentials.c
_EXISTING = sa.select(_stored.id).where(among(_stored.id))

add, count, delete = _CREDENTIALS.add, _CREDENTIALS.count, _CREDENTIALS.delete
add_rules, count_rules, delete_rules = _RULES.insert, _RULES.count, _RULES.delete
get_rules = _RULES.get_many


def get(db: Reader, credential_id: str) -> ApplicationCredential | None:
    return _CREDENTIALS.get_many(db, [credential_id]).get(credential_id)


def exists(db: Reader, credential_id: str) -> bool:
    return bool(rows_for(db, _EXISTING, [credential_id]))


def find(
    db: Reader, after: str | None = None, most: int | None = None, /, *, user_id: str, **equal: Any
) -> list[ApplicationCredential]:
    """Those whose fields have the given values, by name, from the one after that name."""
    return _CREDENTIALS.page(db, by="name", after=after, most=most, user_id=user_id, **equal)


def delete_expired(tx: Transaction, user_id: str) -> int:
    return tx.delete(application_credentials, _stored.expires_at <= tx.now, user_id=user_id)


def delete_too_wide(
    tx: Transaction, user_id: str | None = None, project_id: str | None = None
) -> None:
    """Delete those with a role that their user lacks. Call it when a role may have been lost."""
    scope = [] if user_id is None else [_stored.user_id == user_id]
    scope += [] if project_id is None else [_stored.project_id == project_id]
    kinds = sa.select(_stored.user_id, _stored.project_id, _stored.roles).where(*scope).distinct()
    if not (found := tx.execute(kinds).all()):
        return
    held = defaultdict(list)
    roles = sa.select(*EFFECTIVE.c["holder_id", "project_id", "role"])
    if project_id is not None:
        roles = roles.where(EFFECTIVE.c.project_id == project_id)
    owners = roles.where(among(EFFECTIVE.c.holder_id))
    for user, project, role in rows_for(tx, owners, {row.user_id for row in found}):
        held[user, project].append(role)
    too_wide = grouped(
        ((project, carried), user)
        for user, project, carried in found
        if not with_implied(held[user, project]).issuperset(carried)
    )
    for (project, carried), users in too_wide.items():
        alike = application_credentials.delete().filter_by(project_id=project, roles=carried)
        execute_for(tx, alike.where(among(_stored.user_id)), users)


def find_rules(
    db: Reader, after: str | None = None, most: int | None = None, /, **equal: Any
) -> list[AccessRule]:
    """By id, from the one after that id."""
    return _RULES.page(db, after=after, most=most, **equal)


def rules_of(db: Reader, credential: ApplicationCredential) -> list[AccessRule]:
    found = get_rules(db, credential.access_rule_ids)
    return [found[id_] for id_ in credential.access_rule_ids if id_ in found]


def a_user_of(db: Reader, rule: AccessRule) -> str | None:
    """The name of a credential that has the rule."""
    has_it = sa.type_coerce(_stored.access_rule_ids, sa.Text).contains(rule.id)
    return db.scalar(sa.select(_stored.name).filter_by(user_id=rule.user_id).where(has_it).limit(1))
