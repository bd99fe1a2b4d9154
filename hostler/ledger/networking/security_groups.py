"""Security groups."""

from collections.abc import Collection

from hostler.ledger.networking import resources
from hostler.ledger.schema.networking import port_security_groups
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.security_groups import SecurityGroup


def has_ports(db: Reader, group_id: str) -> bool:
    return db.exists(port_security_groups, security_group_id=group_id)


def delete(tx: Transaction, group: SecurityGroup) -> None:
    """With its rules, and those of other groups that name it."""
    rules = resources.security_group_rules
    resources.security_groups.delete(tx, [group])
    rules.delete(tx, rules.having(tx, "security_group_id", [group.id]))
    naming_it = rules.having(tx, "remote_group_id", [group.id])
    rules.delete(tx, naming_it)
    note_changed_rules(tx, {rule.security_group_id for rule in naming_it})


def note_changed_rules(tx: Transaction, group_ids: Collection[str]) -> None:
    """It reads and writes none of the groups' ports, however many they have."""
    groups = resources.security_groups.get_many(tx, group_ids).values()
    resources.security_groups.save(tx, [group.revised(tx.now) for group in groups])
