"""Making restored or rewound rows safe to act on. Hosts have lived on since they were true."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger import hosts as host_rows
from hostler.ledger import leases, moves, plans
from hostler.ledger import servers as server_rows
from hostler.ledger.backup import holds
from hostler.ledger.records import among, execute_for
from hostler.ledger.schema import (
    counter,
    cursors,
    fences,
    hosts,
    image_files,
    images,
    leftovers,
    processes,
    servers,
)
from hostler.ledger.servers import events, shelves, state_changes
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import Role
from hostler.model.images import FileState, ImageStatus
from hostler.model.leases import Lease, LeaseState
from hostler.model.moves import MoveStatus
from hostler.model.plans import PlanState
from hostler.model.recovery import Recovery, generation_after
from hostler.model.servers import SHELVED_STATES, Fault, Server, Task

_UNDECIDED = "The ledger was restored to a time at which it had yet to be decided."
_UNDER_WAY = "The ledger was restored to a time at which it was under way."
_CUT_SHORT = "The database lost its last writes, so this step was given up. It may have been done."


class Restored(NamedTuple):
    hosts: int
    servers: int
    dropped: list[tuple[str, Task]]  # each server's id, and the task that it had


def highest_generation_in(db: Reader) -> int:
    """The highest generation in the ledger."""
    highest = (sa.select(sa.func.max(table.c.generation)) for table in (servers, leftovers))
    return max(db.scalar(query) or 0 for query in highest)


def after_restore(tx: Transaction, replaced_generation: int, backed_up_at: float) -> Restored:
    dropped = _make_safe(tx, _busy_servers(tx), replaced_generation, backed_up_at)
    names = tx.scalars(sa.select(hosts.c.name))
    _hold_hosts(tx, names, Recovery.RESTORED)
    living = tx.count(servers, ~servers.c.deleted)
    return Restored(len(names), living, dropped)


def after_rewind(tx: Transaction, highest_generation: int) -> None:
    """Nobody reads a list of dropped tasks, so owners are told, and their deletes go on."""
    dropping = [each for each in _busy_servers(tx) if each.task is not Task.DELETING or each.move]
    events.add(tx, [server.task_event(tx.now, _CUT_SHORT) for server in dropping])
    _make_safe(tx, dropping, highest_generation, tx.now)
    # Waiting for a host that was down already would stop the cloud.
    heard = tx.scalars(sa.select(hosts.c.name).where(hosts.c.heard))
    _hold_hosts(tx, heard, Recovery.REWOUND)


def end_recovery(tx: Transaction) -> None:
    tx.recovery = None
    tx.update(counter, recovery=None)


def _make_safe(
    tx: Transaction, dropping: list[Server], highest_generation: int, true_at: float
) -> list[tuple[str, Task]]:
    """`dropping` are the servers whose tasks end."""
    dropped = [(server.id, server.task) for server in dropping if server.task]
    _drop_moves(tx, [server for server in dropping if server.move])
    _mark_undecided_moves(tx)
    # Its images may have become the only copy of its disks, so they stay.
    shelves.let_go(tx, [s for s in dropping if s.shelf and s.state not in SHELVED_STATES])
    # They have probably ended. Done again, they would wipe, destroy or duplicate a guest.
    state_changes.drop_tasks(tx, [server.id for server in dropping])
    _finish_closed_leases(tx, {server.lease_id for server in dropping if server.lease_id})
    dropped += _postpone_leases(tx, true_at)
    _raise_generations(tx, max(highest_generation, highest_generation_in(tx)))
    _spare_uploads(tx)
    # Later guests have the MACs that follow the restored cursor. With none, a new start is drawn.
    tx.delete(cursors, cursors.c.name == "mac")
    # A gap in the change log has every scheduler read the fleet again, whatever it had seen.
    tx.revision = max(tx.revision + 1, int(tx.now * 1_000_000))
    tx.began_at = tx.now
    tx.update(counter, revision=tx.revision, began_at=tx.began_at)
    return dropped


def _drop_moves(tx: Transaction, moving: list[Server]) -> None:
    """With the plans and fences. A move that awaits a confirm has no step to repeat, and stays."""
    state_changes.drop_moves(tx, moving, MoveStatus.ERROR, Fault(message=_UNDER_WAY, at=tx.now))
    for plan in plans.get_open(tx):
        plans.save(tx, replace(plan, state=PlanState.CANCELLED, note=_UNDER_WAY, closed_at=tx.now))
    tx.delete(fences)


def _mark_undecided_moves(tx: Transaction) -> None:
    """Its server may have moved back since, so that a confirm would destroy the newer copy."""
    waiting = server_rows.get_many(tx, moves.undecided_since(tx, tx.now)).values()
    moves.save(
        tx, [replace(s, move=replace(s.move, predates_restore=True)) for s in waiting if s.move]
    )


def _busy_servers(db: Reader) -> list[Server]:
    query = server_rows.RECORDS.select.where(servers.c.task.is_not(None)).order_by(servers.c.id)
    return server_rows.load(db, db.execute(query).all())


def _finish_closed_leases(tx: Transaction, ids: set[str]) -> None:
    """A lease never opens again, so its deletes are the one kind of task that is still right."""
    closed = (lease for lease in leases.get_many(tx, ids).values() if lease.closed_at is not None)
    leases.save_progress(tx, [replace(lease, due_at=tx.now) for lease in closed])


def _postpone_leases(tx: Transaction, backed_up_at: float) -> list[tuple[str, Task]]:
    """Nothing may fall due that would destroy a guest which has since earned its place."""
    current = leases.current(tx, tx.now)
    postponed = [
        _with_time_left(lease, backed_up_at, tx.now)
        for lease in current
        if lease.terms.preemptible and lease.state in (LeaseState.RUNNING, LeaseState.VACATING)
    ]
    # With every host on hold it would be refused, and its servers deleted. They go their own way.
    pending = [lease for lease in current if lease.state is LeaseState.PENDING]
    detached = [server.id for some in leases.servers_of(tx, pending).values() for server in some]
    execute_for(tx, servers.update().where(among(servers.c.id)).values(lease_id=None), detached)
    fault = Fault(message=_UNDECIDED, at=tx.now)
    for lease in pending:
        closed = replace(lease, count=0, due_at=None, closed_at=tx.now, updated_at=tx.now)
        postponed.append(replace(closed, state=LeaseState.FAILED, fault=fault))
    leases.save_progress(tx, postponed)
    return [(server_id, Task.SCHEDULING) for server_id in detached]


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


def _raise_generations(tx: Transaction, highest: int) -> None:
    """Or agents would ignore new commands, or answer them from their journals.

    A living server's leftover keeps its generation. The server may have come back to that host,
    which then ignores the removal as older than the guest.
    """
    generation = generation_after(highest, tx.now)
    tx.update(servers, ~servers.c.deleted, generation=generation)
    living = sa.exists().where(servers.c.id == leftovers.c.server_id, ~servers.c.deleted)
    tx.update(leftovers, ~living, generation=generation)


def _hold_hosts(tx: Transaction, names: Sequence[str], recovery: Recovery) -> None:
    """Each must register again. Its boot is forgotten, so that doing so starts no guest."""
    host_rows.update(tx, names, heard=False, boot_id=None)
    holds.begin(tx, names)
    tx.update(processes, processes.c.role == Role.AGENT, heard=False)
    tx.recovery = recovery if names or recovery is Recovery.REWOUND else None
    tx.update(counter, recovery=tx.recovery)


def _spare_uploads(tx: Transaction) -> None:
    """A sweep would remove their files, which may since have become guests' images."""
    tx.delete(image_files, image_files.c.state == FileState.UPLOADING)
    tx.update(images, images.c.status == ImageStatus.SAVING, status=ImageStatus.QUEUED)
