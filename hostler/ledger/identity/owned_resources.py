"""What a project or a user owns outside the account's own tables."""

import sqlalchemy as sa

from hostler.ledger import keypairs, quotas
from hostler.ledger.schema import flavor_access, images, server_groups, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import ImageStatus


def holding_up_project(db: Reader, project_id: str) -> dict[str, int]:
    """By kind, the things that hold data, and so are never deleted by the way."""
    count = sa.select(sa.func.count())
    queries = {
        "server": count.select_from(servers).filter_by(project_id=project_id, deleted=False),
        "image": count.where(
            images.c.project_id == project_id, images.c.status != ImageStatus.DELETED
        ),
    }
    return {kind: n for kind, query in queries.items() if (n := db.execute(query).scalar_one())}


def clear_project(tx: Transaction, project_id: str) -> None:
    for table in (server_groups, flavor_access):
        tx.execute(table.delete().filter_by(project_id=project_id))
    quotas.clear_limits(tx, project_id=project_id)
    # A create may already be past its token's check. It must find no quota.
    quotas.set_limits(tx, project_id, {"instances": 0, "server_groups": 0})


def clear_user(tx: Transaction, user_id: str) -> None:
    """Servers, groups and images are the project's, and stay."""
    keypairs.delete_all(tx, user_id)
    quotas.clear_limits(tx, user_id=user_id)
