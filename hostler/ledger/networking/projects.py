"""What a project has of networking, and what becomes of it when the project is deleted."""

from collections import Counter

import sqlalchemy as sa

from hostler.ledger import quotas
from hostler.ledger.networking import ports, resources, security_groups
from hostler.ledger.schema import leftovers
from hostler.ledger.schema.networking import networking_usage
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.declared import OPERATOR
from hostler.model.networking.security_groups import DEFAULT_GROUP, SecurityGroup

_NOUNS = {"floatingip": "floating IP", "subnetpool": "subnet pool", "rbac_policy": "RBAC rule"}
_LEFT_BEHIND = resources.ports.records.select.where(
    resources.ports.table.c.project_id == sa.bindparam("project"),
    resources.ports.table.c.server_id.in_(sa.select(leftovers.c.server_id)),
)


def owned_resources(db: Reader, project_id: str) -> dict[str, int]:
    """By kind. Its default group was made unasked, so that counts only while it has members."""
    counts = Counter(count_resources(db, project_id))
    if group := _default_group(db, project_id):
        rules = resources.security_group_rules.records
        counts["security_group_rule"] -= rules.count(
            db, project_id=project_id, security_group_id=group.id
        )
        if counts["port"] or not security_groups.has_ports(db, group.id):
            counts["security_group"] -= 1
    if counts["security_group"]:  # whose rules go with them
        del counts["security_group_rule"]
    return {_NOUNS.get(kind, kind.replace("_", " ")): n for kind, n in counts.items() if n}


def disown_left_behind(tx: Transaction, project_id: str) -> None:
    """For a project with no servers. A guest on a dead host keeps its addresses until it is gone.

    Its ports pass to no project, and leave their groups, so nothing reaches it if it returns.
    """
    stored = resources.ports.records.find(tx, _LEFT_BEHIND, project=project_id)
    ports.delete(tx, stored)
    disowned = [
        port.revised(tx.now, project_id=OPERATOR, security_group_ids=(), delete_with_server=True)
        for port in stored
    ]
    ports.add(tx, disowned, resources.networks.get_many(tx, {port.network_id for port in stored}))


def delete_remains(tx: Transaction, project_id: str) -> None:
    """Call it when a project that has no `owned_resources` has been deleted."""
    if group := _default_group(tx, project_id):
        security_groups.delete(tx, group)
    policies = resources.rbac_policies
    policies.delete(tx, policies.having(tx, "target_project_id", [project_id]))
    tx.delete(networking_usage, project_id=project_id)
    # A create may already be past its token's check. It must find no quota.
    quotas.set_limits(tx, project_id, {rows.kind: 0 for rows in resources.ALL})


def count_resources(db: Reader, project_id: str) -> dict[str, int]:
    """From the rows themselves, and not from the project's usage."""
    return {rows.kind: rows.records.count(db, project_id=project_id) for rows in resources.ALL}


def recount_usage(tx: Transaction, project_id: str) -> None:
    tx.delete(networking_usage, project_id=project_id)
    counts = count_resources(tx, project_id).items()
    tx.execute_many(
        networking_usage.insert(),
        [{"project_id": project_id, "kind": kind, "amount": n} for kind, n in counts if n],
    )


def _default_group(db: Reader, project_id: str) -> SecurityGroup | None:
    return resources.security_groups.records.get(db, project_id=project_id, name=DEFAULT_GROUP)
