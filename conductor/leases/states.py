"""A lease's transitions from its start to its end. It has no I/O or clock of its own."""

from msgspec import Struct
from msgspec.structs import replace

from conductor.lifecycle import common, power
from conductor.lifecycle.events import (
    DeletedByLease,
    Event,
    MoveDecided,
    Preempted,
    ResizePreempted,
)
from conductor.lifecycle.moves import rollback
from hostler.model.guests import Power
from hostler.model.identity import Caller
from hostler.model.ids import request_id_for
from hostler.model.leases import CLOSED, Eviction, Lease, LeaseState
from hostler.model.servers import Action, Fault, Move, Server, State, Task

# A suspension is given up after twice its planned time, and this much more.
SUSPENSION_GRACE_SECONDS = 10.0
# A save that its host has reported as advancing within this long is not cut short.
STALLED_SAVE_SECONDS = 30.0

# What a lease that closes, or goes back in the queue, forgets of its turn.
_NO_TURN = {"eviction": None, "first_since": None, "holds_until": None}
_AT_REST = (None, Task.SNAPSHOTTING, Task.BACKING_UP)  # of a suspended server, these need no room
_SPENT = "Its lease was preempted, and a failed rebuild had left it with no guest to keep."


class LeaseTransition(Struct, frozen=True):
    """The lease as it now is, and what happens to its servers, by id."""

    lease: Lease
    events: dict[str, Event] = {}


def advance(lease: Lease, servers: list[Server], now: float) -> LeaseTransition:
    """For a lease that is due. It goes by the rows alone, so it is safe to repeat."""
    if lease.state in CLOSED:
        return delete_servers(lease, servers, now)
    if lease.state is LeaseState.VACATING:
        return _vacate(lease, servers, now)
    if lease.ends_at is not None and lease.ends_at <= now:
        return delete_servers(close(lease, LeaseState.ENDED, now), servers, now)
    if lease.eviction and lease.eviction.begin_at <= now:
        return _vacate(_vacating(lease, lease.eviction, now), servers, now)
    times = (lease.ends_at, lease.eviction.begin_at if lease.eviction else None)
    return LeaseTransition(
        replace(lease, due_at=min((t for t in times if t is not None), default=None))
    )


def close(lease: Lease, state: LeaseState, now: float, fault: Fault | None = None) -> Lease:
    """It stays due until its servers have been deleted."""
    return replace(
        lease, state=state, fault=fault, due_at=now, closed_at=now, updated_at=now, **_NO_TURN
    )


def delete_servers(
    lease: Lease, servers: list[Server], now: float, caller: Caller | None = None
) -> LeaseTransition:
    request_id = caller.request_id if caller else request_id_for(lease.id, now)
    deletion = DeletedByLease(request_id, _cause_of_closing(lease), caller)
    return LeaseTransition(
        replace(lease, due_at=None),
        {s.id: deletion for s in servers if not (keeps(lease, s) or common.is_deleting(s))},
    )


def keeps(closed: Lease, server: Server) -> bool:
    """For its fault. Not with a guest, which holds room and could be started again."""
    shows_faults = closed.keeps_errors and closed.state in (LeaseState.REFUSED, LeaseState.FAILED)
    emptied = server.host is None or server.task is Task.ABANDONING
    return shows_faults and server.state is State.ERROR and emptied


def waiting(lease: Lease, state: LeaseState, due_at: float | None) -> Lease:
    """It has left its hosts, and waits for a scheduler."""
    return replace(lease, state=state, due_at=due_at, ends_at=None, **_NO_TURN)


def requeueing(lease: Lease, now: float) -> Lease:
    """All its guests are to be destroyed, and it will start afresh."""
    under_way = lease.eviction if lease.state is LeaseState.VACATING else None
    eviction = under_way or Eviction(begin_at=now, done_by=now, suspend=False)
    return replace(
        lease,
        state=LeaseState.VACATING,
        eviction=replace(eviction, suspend=False, requeue=True),
        remaining=None,
        due_at=now,
        updated_at=now,
    )


def is_requeueing(lease: Lease) -> bool:
    return lease.state is LeaseState.VACATING and bool(lease.eviction and lease.eviction.requeue)


def suspending(lease: Lease, now: float) -> Lease:
    """All its guests are to be suspended at once, so that they can wake together."""
    eviction = Eviction(begin_at=now, done_by=now, suspend=True)
    return replace(_vacating(lease, eviction, now), due_at=now)


def _vacating(lease: Lease, eviction: Eviction, now: float) -> Lease:
    return replace(
        lease,
        state=LeaseState.VACATING,
        eviction=eviction,
        preemptions=lease.preemptions + 1,
        remaining=None if lease.ends_at is None else max(0.0, lease.ends_at - now),
        updated_at=now,
    )


def _vacate(lease: Lease, servers: list[Server], now: float) -> LeaseTransition:
    staying = [server for server in servers if not common.is_deleting(server)]
    # One that a failed rebuild left with nothing has no quota with which to wait.
    if spent := [s for s in staying if not s.holds_quota or s.task is Task.ABANDONING]:
        deletion = DeletedByLease(request_id_for(lease.id, now), _SPENT)
        return LeaseTransition(
            replace(lease, due_at=now), {server.id: deletion for server in spent}
        )

    # A lease of which no server has been built has nothing to keep.
    unbuilt = all(server.launched_at is None for server in staying)
    requeued = any(s.task is Task.REQUEUEING or common.awaits_lease(s) for s in staying)
    if requeue := is_requeueing(lease) or unbuilt or requeued:
        undone = [server for server in staying if not common.awaits_lease(server)]
        destroy = Preempted(suspend=False, requeue=True)
        transition = LeaseTransition(
            replace(requeueing(lease, now), due_at=None),
            {server.id: destroy for server in undone if server.task is not Task.REQUEUEING},
        )
    else:
        undone = [s for s in staying if s.state is not State.SUSPENDED or s.task not in _AT_REST]
        transition = _suspend(lease, undone, now)
    if undone or len(staying) < len(servers):
        return transition
    state = LeaseState.QUEUED if requeue else LeaseState.SUSPENDED
    return LeaseTransition(replace(waiting(transition.lease, state, None), updated_at=now))


def _suspend(lease: Lease, undone: list[Server], now: float) -> LeaseTransition:
    """A server that is busy makes its lease due again when it changes."""
    eviction = lease.eviction
    assert eviction is not None
    allowed = 2 * (eviction.done_by - eviction.begin_at) + SUSPENSION_GRACE_SECONDS
    events: dict[str, Event] = {}
    deadlines = []
    for server in undone:
        if server.move and server.state is State.RESIZED and server.task is None:
            events[server.id] = _decision(server.move, server.power)
        elif rollback.is_early_resize(server):
            events[server.id] = ResizePreempted()
        elif power.is_busy(server) or server.task is Task.SHUTTING_DOWN:
            continue
        elif server.task is not Task.SUSPENDING:
            events[server.id] = Preempted(eviction.suspend and server.spec.needs.is_plain)
        elif now < (deadline := _deadline_to_save(server, allowed)):
            deadlines.append(deadline)
        else:
            events[server.id] = Preempted(suspend=False)
    return LeaseTransition(replace(lease, due_at=min(deadlines, default=None)), events)


def _decision(move: Move, guest: Power | None) -> MoveDecided:
    """A confirm is refused while the new guest is missing, and the reservation would wait."""
    reverts = guest is None and not move.revert_failed
    action = Action.REVERT_RESIZE if reverts else Action.CONFIRM_RESIZE
    return MoveDecided(action, move.caller, True)


def _deadline_to_save(server: Server, allowed: float) -> float:
    began = server.task_started_at or 0.0
    stalled_at = server.idle_since + STALLED_SAVE_SECONDS if server.idle_since > began else began
    return max(began + allowed, stalled_at)


def _cause_of_closing(lease: Lease) -> str:
    if lease.state is LeaseState.ENDED:
        return "Its lease came to its end."
    if lease.state is LeaseState.CANCELLED:
        return "Its lease was cancelled."
    return f"Its lease failed. {lease.fault.message if lease.fault else ''}".strip()
