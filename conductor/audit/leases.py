"""Each lease's state against its servers and the clock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from conductor.audit.violations import Violation, is_away, violation
from hostler.ledger.audit import LeaseRow, Rows, ServerRow
from hostler.model.guests import Power
from hostler.model.leases import LeaseState
from hostler.model.servers import State, Task

_UNSTARTED = (LeaseState.PENDING, LeaseState.QUEUED, LeaseState.RESERVED)
_VACATING = (Task.SUSPENDING, Task.SHUTTING_DOWN, Task.REQUEUEING)


def check(rows: Rows, now: float, overdue_after: float) -> Iterator[Violation]:
    members: defaultdict[str, list[ServerRow]] = defaultdict(list)
    for server in rows.servers.values():
        if server.state is State.DELETED or server.task is Task.DELETING:
            continue
        if server.lease_id and server.lease_id in rows.leases:
            members[server.lease_id].append(server)
        elif server.state is State.SUSPENDED:
            message = f"Server {server.id} is suspended, and has no lease to wake it."
            yield violation("lease-split", message, [server.id], [server.host])
    for lease in rows.leases.values():
        # A server may fail by itself, as in a rebuild or a delete.
        sound = [server for server in members[lease.id] if server.state is not State.ERROR]
        if why := _disagreement(rows, lease, sound, len(members[lease.id])):
            yield _about(lease, sound, "lease-split", f"yet {why}")
        for what, due in _deadlines(rows, lease, sound):
            if due is not None and now - due > overdue_after:
                late = f"and was due {what} {now - due:.0f} s ago; {overdue_after:g} s are allowed"
                yield _about(lease, sound, "lease-overdue", late)
                break


def _disagreement(rows: Rows, lease: LeaseRow, sound: Sequence[ServerRow], live: int) -> str | None:
    if lease.closed_at is not None:
        forgotten = [server for server in sound if server.task is None and lease.due_at is None]
        return f"{len(forgotten)} of its servers are not being deleted" if forgotten else None
    if not max(len(sound), 1) <= lease.count <= live:
        return f"counts {lease.count} servers and has {live}"
    for server in sound:
        if not _suits(lease.state, server):
            task = f" ({server.task})" if server.task else ""
            where = f" on {server.host}" if server.host else ""
            return f"its server {server.id} is {server.state}{task}{where}"
    if lease.state is LeaseState.RUNNING and lease.terms.preemptible and len(sound) == live:
        powers = {None if s.task else rows.powers.get((s.id, s.host or "")) for s in sound}
        if powers - {Power.OFF} == {Power.SUSPENDED}:
            return "its guests are saved"
    return None


def _suits(state: LeaseState, server: ServerRow) -> bool:
    suspended = server.state is State.SUSPENDED and server.task is None
    if state in _UNSTARTED:
        return (server.state, server.task, server.host) == (State.BUILDING, None, None)
    if state is LeaseState.SUSPENDED:
        return suspended
    if state is LeaseState.RUNNING:
        return not suspended and server.task not in _VACATING
    return True


def _deadlines(
    rows: Rows, lease: LeaseRow, sound: Sequence[ServerRow]
) -> Iterator[tuple[str, float | None]]:
    terms, eviction = lease.terms, lease.eviction
    awaits_a_host = any(s.task and is_away(rows.hosts.get(s.host or "")) for s in sound)
    match lease.state:
        case LeaseState.PENDING:
            yield "to be decided", lease.created_at
        case LeaseState.QUEUED | LeaseState.SUSPENDED:
            yield "to be looked at", lease.due_at
        case LeaseState.RESERVED if lease.fault is None:
            yield "to start", terms.start
        case LeaseState.RESERVED if terms.start is not None and terms.duration is not None:
            yield "to be given up", terms.start + terms.duration
        case LeaseState.RUNNING:
            yield "to end", lease.ends_at
            yield "to be preempted", eviction.begin_at if eviction else None
        case LeaseState.VACATING if not awaits_a_host:
            yield "to have left its hosts", eviction.done_by if eviction else lease.due_at
        case _ if lease.closed_at is not None and any(server.task is None for server in sound):
            yield "to have its servers deleted", lease.due_at


def _about(lease: LeaseRow, servers: Sequence[ServerRow], code: str, rest: str) -> Violation:
    return violation(
        code,
        f"Lease {lease.id} is {lease.state}, {rest}.",
        [server.id for server in servers],
        [server.host for server in servers],
        project=lease.project_id,
        lease=lease.id,
    )
