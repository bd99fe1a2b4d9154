"""A lease's course once it has started, and its end. It has no I/O or clock of its own."""

import uuid

from msgspec import Struct
from msgspec.structs import replace

from conductor.lifecycle import suspension, tasks
from conductor.lifecycle.terms import Dismissed, Preempted, Stimulus
from hostler.model.callers import Caller
from hostler.model.leases import CLOSED, Eviction, Lease, LeaseState
from hostler.model.servers import Fault, Server, State, Task

# A suspension is given up after twice its planned time, and this much more.
SUSPENSION_GRACE_SECONDS = 10.0


class Turn(Struct, frozen=True):
    """The lease as it now is, and what happens to its servers, by id."""

    lease: Lease
    stimuli: dict[str, Stimulus] = {}


def advance(lease: Lease, servers: list[Server], now: float) -> Turn:
    """For a lease that is due. It goes by the rows alone, so it is safe to repeat."""
    if lease.state in CLOSED:
        return clear(lease, servers, now)
    if lease.state is LeaseState.VACATING:
        return _vacate(lease, servers, now)
    if lease.ends_at is not None and lease.ends_at <= now:
        return clear(close(lease, LeaseState.ENDED, now), servers, now)
    if lease.eviction and lease.eviction.begin_at <= now:
        vacating = replace(
            lease,
            state=LeaseState.VACATING,
            preemptions=lease.preemptions + 1,
            remaining=None if lease.ends_at is None else lease.ends_at - now,
            updated_at=now,
        )
        return _vacate(vacating, servers, now)
    times = (lease.ends_at, lease.eviction.begin_at if lease.eviction else None)
    return Turn(replace(lease, due_at=min((t for t in times if t is not None), default=None)))


def close(lease: Lease, state: LeaseState, now: float, fault: Fault | None = None) -> Lease:
    """It stays due until its servers have been dismissed."""
    return replace(
        lease,
        state=state,
        fault=fault,
        eviction=None,
        first_since=None,
        holds_until=None,
        due_at=now,
        closed_at=now,
        updated_at=now,
    )


def clear(lease: Lease, servers: list[Server], now: float, caller: Caller | None = None) -> Turn:
    dismissal = Dismissed(caller.request_id if caller else _request_id(lease, now), caller)
    return Turn(
        replace(lease, due_at=None), {s.id: dismissal for s in servers if not keeps(lease, s)}
    )


def keeps(closed: Lease, server: Server) -> bool:
    """For its fault. Not with a guest, which holds room and could be started again."""
    shows_faults = closed.keeps_errors and closed.state in (LeaseState.REFUSED, LeaseState.FAILED)
    emptied = server.host is None or server.task is Task.ABANDONING
    return shows_faults and server.state is State.ERROR and emptied


def requeuing(lease: Lease, now: float) -> Lease:
    """All its guests are to be destroyed, and it will start afresh."""
    under_way = lease.eviction if lease.state is LeaseState.VACATING else None
    eviction = under_way or Eviction(begin_at=now, done_by=now, suspend=False)
    return replace(
        lease,
        state=LeaseState.VACATING,
        eviction=replace(eviction, suspend=False),
        remaining=None,
        due_at=now,
        updated_at=now,
    )


def _vacate(lease: Lease, servers: list[Server], now: float) -> Turn:
    assert lease.eviction is not None
    staying = [server for server in servers if not tasks.is_leaving(server)]
    # One that a failed rebuild left with nothing has no quota with which to wait.
    if spent := [s for s in staying if not s.holds_quota or s.task is Task.ABANDONING]:
        dismissal = Dismissed(_request_id(lease, now))
        return Turn(replace(lease, due_at=now), {server.id: dismissal for server in spent})

    allowed = 2 * (lease.eviction.done_by - lease.eviction.begin_at) + SUSPENSION_GRACE_SECONDS
    begun = [s.task_started_at or now for s in staying if s.task is Task.SUSPENDING]
    give_up_at = min(begun, default=now) + allowed
    suspend = (
        lease.eviction.suspend and now < give_up_at and all(map(suspension.is_possible, staying))
    )
    if suspend:
        undone = [s for s in staying if s.state is not State.SUSPENDED or s.task]
    else:
        lease = requeuing(lease, now)
        undone = [server for server in staying if not tasks.awaits_lease(server)]

    if undone or len(staying) < len(servers):
        task = Task.SUSPENDING if suspend else Task.WITHDRAWING
        return Turn(
            replace(lease, due_at=give_up_at if suspend and undone else None),
            {server.id: Preempted(suspend) for server in undone if server.task is not task},
        )
    in_line = replace(
        lease,
        state=LeaseState.SUSPENDED if suspend else LeaseState.QUEUED,
        eviction=None,
        ends_at=None,
        first_since=None,
        holds_until=None,
        due_at=None,
        updated_at=now,
    )
    return Turn(in_line)


def _request_id(lease: Lease, now: float) -> str:
    """For the history of a server that no user asked to delete."""
    return f"req-{uuid.uuid5(uuid.NAMESPACE_OID, f'{lease.id} {now}')}"
