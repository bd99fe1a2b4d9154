"""Making a server for a guest that the ledger does not know, from the papers that it carries."""

import uuid

from conductor.repair.steps import Unsafe
from conductor.servers import recovery_metadata
from hostler.ledger import server_groups, servers
from hostler.ledger.servers import config_drives
from hostler.ledger.session import Transaction
from hostler.model.recovery import Examined
from hostler.model.servers import Server


def add_server(tx: Transaction, server_id: str, examined: Examined, request_id: str) -> Server:
    """It holds nothing yet."""
    papers = recovery_metadata.read(server_id, examined.papers.server)
    if papers is None:
        raise Unsafe(
            "The guest carries no papers that say whose it is. Save what you need of it, "
            "and remove it from the hypervisor by hand."
        )
    if papers.group and not server_groups.get_many(tx, [papers.group.id]):
        server_groups.add(tx, papers.group)
    key_name, public_key = next(iter(papers.public_keys.items()), (None, None))
    seed = config_drives.StoredConfigDrive(
        id=str(uuid.uuid4()), reservation_id=papers.reservation_id, public_key=public_key
    )
    config_drives.add(tx, [seed] if public_key else [])
    server = Server(
        id=server_id,
        project_id=papers.project_id,
        user_id=papers.user_id,
        name=papers.name,
        hostname=papers.hostname,
        labels=papers.labels,
        spec=papers.spec,
        group_id=papers.group.id if papers.group else None,
        key_name=key_name,
        seed_id=seed.id if public_key else None,
        nics=papers.nics,
        reservation_id=papers.reservation_id,
        launch_index=papers.launch_index,
        created_at=papers.created_at,
        task=None,
        request_id=request_id,
        holds_quota=False,
        updated_at=tx.now,
    )
    servers.add(tx, [server])
    return server
