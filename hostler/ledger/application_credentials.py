"""Application credentials, and their users' access rules."""

from typing import Any

import sqlalchemy as sa

from hostler.ledger import assignments
from hostler.ledger.records import Records, among, holds, rows_for
from hostler.ledger.schema import access_rules, application_credentials, user_group_members
from hostler.ledger.session import Reader, Transaction
from hostler.model.application_credentials import AccessRule, ApplicationCredential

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


def delete_too_wide(tx: Transaction, in_group: str | None = None, **equal: str) -> None:
    """Delete those with a role that their user lacks. Call it when a role may have been lost.

    Only those are looked at that have the given `user_id` or `project_id`, and a user in the group.
    """
    scope = [_stored[name] == value for name, value in equal.items()]
    if in_group is not None:
        members = sa.select(user_group_members.c.user_id).filter_by(group_id=in_group)
        scope.append(_stored.user_id.in_(members))
    sets_of_roles = tx.scalars(sa.select(_stored.roles).where(*scope).distinct())
    for role in sorted({role for roles in sets_of_roles for role in roles}):
        carries_it = holds(_stored.roles, f'"{role}"', tx.connection.dialect.name)
        is_lost = ~assignments.has_role(_stored.user_id, _stored.project_id, role)
        tx.delete(application_credentials, *scope, carries_it, is_lost)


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
