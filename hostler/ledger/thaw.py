"""Making restored rows safe to act on. Hosts have lived on since those rows were true."""

from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger import holds, leases, thaw_moves
from hostler.ledger import servers as server_rows
from hostler.ledger.rows import among, execute_for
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
from hostler.model.leases import Lease, LeaseState
from hostler.model.recovery import generation_after
from hostler.model.servers import Fault, Task

_UNDECIDED = "The ledger was restored from a backup in which it had yet to be decided."


class Thawed(NamedTuple):
    hosts: int
    servers: int
    dropped: list[tuple[str, Task]]  # each server's id, and the task that it had


def high_water(db: Reader) -> int:
    """The highest generation in the ledger."""
    highest = (sa.select(sa.func.max(table.c.generation)) for table in (servers, leftovers))
    return max(db.execute(query).scalar() or 0 for query in highest)


def thaw(tx: Transaction, replaced_high_water: int, backed_up_at: float) -> Thawed:
    thaw_moves.thaw(tx)
    dropped = _drop_tasks(tx)
    _finish_closed_leases(tx, [server_id for server_id, _ in dropped])
    dropped += _calm_leases(tx, backed_up_at)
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


def _finish_closed_leases(tx: Transaction, server_ids: list[str]) -> None:
    """A lease never opens again, so its deletes are the one kind of task that is still right."""
    ids = {s.lease_id for s in server_rows.get_many(tx, server_ids).values() if s.lease_id}
    closed = (lease for lease in leases.get_many(tx, ids).values() if lease.closed_at is not None)
    leases.save_progress(tx, [replace(lease, due_at=tx.now) for lease in closed])


def _calm_leases(tx: Transaction, backed_up_at: float) -> list[tuple[str, Task]]:
    """Nothing may fall due that would destroy a guest which has since earned its place."""
    current = leases.current(tx, tx.now)
    calmed = [
        _with_time_left(lease, backed_up_at, tx.now)
        for lease in current
        if lease.terms.preemptible and lease.state in (LeaseState.RUNNING, LeaseState.VACATING)
    ]
    # With every host on hold it would be refused, and its servers deleted. They go their own way.
    pending = [lease for lease in current if lease.state is LeaseState.PENDING]
    loosed = [server.id for some in leases.servers_of(tx, pending).values() for server in some]
    execute_for(tx, servers.update().where(among(servers.c.id)).values(lease_id=None), loosed)
    fault = Fault(message=_UNDECIDED, at=tx.now)
    for lease in pending:
        closed = replace(lease, count=0, due_at=None, closed_at=tx.now, updated_at=tx.now)
        calmed.append(replace(closed, state=LeaseState.FAILED, fault=fault))
    leases.save_progress(tx, calmed)
    return [(server_id, Task.SCHEDULING) for server_id in loosed]


def _with_time_left(lease: Lease, backed_up_at: float, now: float) -> Lease:
    """It may have been suspended ever since. A scheduler plans any eviction afresh."""
    end = lease.ends_at
    if lease.state is LeaseState.VACATING and lease.time_left is not None:
        end = now + lease.time_left
    elif end is not None and end > backed_up_at:
        end += max(0.0, now - backed_up_at)
    return replace(
        lease, state=LeaseState.RUNNING, eviction=None, ends_at=end, due_at=end, updated_at=now
    )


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
