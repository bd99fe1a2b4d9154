"""Making restored rows safe to act on. Hosts have lived on since those rows were true."""

from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger import holds
from hostler.ledger.schema import (
    counter,
    cursors,
    hosts,
    image_files,
    images,
    leftovers,
    processes,
    servers,
)
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import Role
from hostler.model.images import FileState, ImageStatus
from hostler.model.recovery import generation_after
from hostler.model.servers import Task


class Thawed(NamedTuple):
    hosts: int
    servers: int
    dropped: list[tuple[str, Task]]  # each server's id, and the task that it had


def high_water(db: Reader) -> int:
    """The highest generation in the ledger."""
    highest = (sa.select(sa.func.max(table.c.generation)) for table in (servers, leftovers))
    return max(db.execute(query).scalar() or 0 for query in highest)


def thaw(tx: Transaction, replaced_high_water: int) -> Thawed:
    dropped = _drop_tasks(tx)
    _leap_generations(tx, max(replaced_high_water, high_water(tx)))
    _hold_hosts(tx)
    _spare_uploads(tx)
    # Later guests have the MACs that follow the restored cursor. With none, a new start is drawn.
    tx.execute(cursors.delete().where(cursors.c.name == "mac"))
    # A gap in the feed has every scheduler read the fleet again, whatever revision it had seen.
    tx.revision = max(tx.revision + 1, int(tx.now * 1_000_000))
    tx.execute(counter.update().values(revision=tx.revision))
    count = sa.select(sa.func.count())
    return Thawed(
        hosts=tx.execute(count.select_from(hosts)).scalar_one(),
        servers=tx.execute(count.where(~servers.c.deleted)).scalar_one(),
        dropped=dropped,
    )


def _drop_tasks(tx: Transaction) -> list[tuple[str, Task]]:
    """They have probably ended. Done again, they would wipe, destroy or duplicate a guest."""
    busy = servers.c.task.is_not(None)
    query = sa.select(servers.c.id, servers.c.task).where(busy).order_by(servers.c.id)
    dropped = [(row.id, row.task) for row in tx.execute(query)]
    idle = {"task": None, "task_started_at": None, "task_sent_at": None}
    tx.execute(servers.update().where(busy).values(idle))
    # Only a deleted server is sure to have had no use for its guest since.
    living = sa.select(servers.c.id).where(~servers.c.deleted)
    tx.execute(leftovers.delete().where(leftovers.c.server_id.in_(living)))
    return dropped


def _leap_generations(tx: Transaction, highest: int) -> None:
    """Or agents would ignore new commands, or answer them from their journals."""
    generation = generation_after(highest, tx.now)
    tx.execute(servers.update().where(~servers.c.deleted).values(generation=generation))
    tx.execute(leftovers.update().values(generation=generation))


def _hold_hosts(tx: Transaction) -> None:
    """Each must register again. Its boot is forgotten, so that doing so starts no guest."""
    tx.execute(hosts.update().values(heard=False, boot_id=None))
    holds.begin(tx, tx.execute(sa.select(hosts.c.name)).scalars().all())
    tx.execute(processes.update().where(processes.c.role == Role.AGENT).values(heard=False))


def _spare_uploads(tx: Transaction) -> None:
    """A sweep would remove their files, which may since have become guests' images."""
    tx.execute(image_files.delete().where(image_files.c.state == FileState.UPLOADING))
    saving = images.update().where(images.c.status == ImageStatus.SAVING)
    tx.execute(saving.values(status=ImageStatus.QUEUED))
