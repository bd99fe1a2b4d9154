"""Security groups."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from conductor.context import Context, read, transaction
from conductor.identity.accounts import is_project
from conductor.networking import common
from conductor.networking.common import Fields, Kind
from conductor.networking.default_groups import default_group_id, default_id_for, first_rules
from conductor.networking.quotas import require_room
from hostler.ledger.networking import resources, security_groups
from hostler.ledger.records import grouped
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict
from hostler.model.networking.security_groups import (
    DEFAULT_GROUP,
    SecurityGroup,
    SecurityGroupRule,
)

T = TypeVar("T")


def with_default(context: Context, project_id: str, list_groups: Callable[[], T]) -> T:
    """Clients expect a list to have the default group. A list that is refused makes none."""
    with read(context) as db:
        is_missing = resources.security_groups.get(db, default_id_for(project_id)) is None and (
            project_id == context.caller.project_id or is_project(context, db, project_id)
        )
    if is_missing and context.may(SECURITY_GROUPS.show_rule, project_id):
        list_groups()
        with transaction(context) as tx:
            default_group_id(tx, project_id)
    return list_groups()


def _create(context: Context, tx: Transaction, fields: Fields) -> SecurityGroup:
    group = SecurityGroup(**fields)
    _refuse_default_name(group.name)
    rules = first_rules(group)
    require_room(tx, context.conf, group.project_id, SecurityGroupRule.kind, len(rules))
    resources.security_groups.add(tx, [group])
    resources.security_group_rules.add(tx, rules)
    return group


def _update(
    context: Context, tx: Transaction, stored: SecurityGroup, changes: Fields
) -> SecurityGroup:
    if (name := changes.get("name", stored.name)) != stored.name:
        if stored.name == DEFAULT_GROUP:
            raise Conflict("The default security group cannot be renamed.").named(
                "SecurityGroupCannotUpdateDefault"
            )
        _refuse_default_name(name)
    return common.revise(tx, resources.security_groups, stored, **changes)


def _delete(context: Context, tx: Transaction, stored: SecurityGroup) -> None:
    if security_groups.has_ports(tx, stored.id):
        raise Conflict(f"Security group {stored.id} is in use by a port.").named(
            "SecurityGroupInUse"
        )
    if stored.name == DEFAULT_GROUP and not context.is_admin:
        raise Conflict("Only an admin may delete a default security group.").named(
            "SecurityGroupCannotRemoveDefault"
        )
    security_groups.delete(tx, stored)


def _details(context: Context, db: Reader, some: Sequence[SecurityGroup]) -> Mapping[str, Fields]:
    ids = [group.id for group in some]
    rules = resources.security_group_rules.having(db, "security_group_id", ids)
    by_group = grouped(((rule.security_group_id, rule) for rule in rules), ids)
    return {id_: {"security_group_rules": its} for id_, its in by_group.items()}


def _refuse_default_name(name: str) -> None:
    if name.lower() == DEFAULT_GROUP:
        raise Conflict("A project has only one default security group.").named(
            "SecurityGroupDefaultAlreadyExists"
        )


SECURITY_GROUPS = Kind(
    rows=resources.security_groups,
    title="Security group",
    create=common.one_by_one(_create),
    update=_update,
    delete=_delete,
    details=_details,
)
