"""Security groups."""

from hostler.ledger.schema.networking import port_security_groups
from hostler.ledger.session import Reader


def has_ports(db: Reader, group_id: str) -> bool:
    return db.exists(port_security_groups, security_group_id=group_id)
