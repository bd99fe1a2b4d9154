"""ACLs. Of those that match a packet, the one with the highest priority decides."""

from enum import IntEnum

from conductor.ovn.rows import ACL, Parent, Row, row

FROM_PORT, TO_PORT = "from-lport", "to-lport"


class Priority(IntEnum):
    DEFAULT_DROP = 1001
    RULE = 1002
    DHCP_CLIENT = 1003
    FORBIDDEN = 1004  # whatever the rules say


def acl(
    name: str, parent: Parent, direction: str, priority: Priority, match: str, action: str
) -> Row:
    columns = {"direction": direction, "priority": int(priority), "match": match, "action": action}
    return row(ACL, name, parent, **columns)
