"""The security group that every project has, and the rules with which any group begins."""

from uuid import UUID, uuid5

from hostler.ledger.networking import resources
from hostler.ledger.session import Transaction
from hostler.model.networking.security_groups import (
    DEFAULT_GROUP,
    Direction,
    Ethertype,
    SecurityGroup,
    SecurityGroupRule,
)

_DEFAULT_GROUPS = UUID("8f0f6c5e-3b1d-4c57-9a52-6e1d0b7c4a21")


def default_id_for(project_id: str) -> str:
    """It follows from the project's, so the group is found by its key, and there is only one."""
    return str(uuid5(_DEFAULT_GROUPS, project_id))


def default_group_id(tx: Transaction, project_id: str) -> str:
    """The group is made when it is first needed, whatever the project's quota."""
    id_ = default_id_for(project_id)
    if resources.security_groups.get(tx, id_) is None:
        group = SecurityGroup(
            id=id_,
            project_id=project_id,
            name=DEFAULT_GROUP,
            description="Default security group",
            created_at=tx.now,
            updated_at=tx.now,
        )
        resources.security_groups.add(tx, [group])
        resources.security_group_rules.add(tx, first_rules(group))
    return id_


def first_rules(group: SecurityGroup) -> list[SecurityGroupRule]:
    """Any group lets all out. The default group also lets its own members in."""
    remotes: dict[Direction, str | None] = {Direction.EGRESS: None}
    if group.name == DEFAULT_GROUP:
        remotes[Direction.INGRESS] = group.id
    return [
        SecurityGroupRule(
            id=str(uuid5(UUID(group.id), f"{direction} {ethertype}")),
            project_id=group.project_id,
            created_at=group.created_at,
            updated_at=group.created_at,
            security_group_id=group.id,
            direction=direction,
            ethertype=ethertype,
            remote_group_id=remote_group_id,
        )
        for direction, remote_group_id in remotes.items()
        for ethertype in Ethertype
    ]
