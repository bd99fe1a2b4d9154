"""Which transition an event causes in a server that moves."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from conductor.lifecycle import events, power
from conductor.lifecycle.events import Context, Event, RecordGuest, Transition
from conductor.lifecycle.moves import cleanup, delete, forward, host_events, requests, rollback
from conductor.lifecycle.tasks import wait
from hostler.model.guests import ServerResult
from hostler.model.servers import Server, Task
from hostler.model.tasks import ResultStatus


class _Row(NamedTuple):
    finished: Callable[[Server, ServerResult, Context], Transition] | None
    timed_out: Callable[[Server, Context], Transition]
    host_lost: Callable[[Server, Context], Transition | None]


_TABLE: dict[Task | None, _Row] = {
    Task.MOVE_SCHEDULING: _Row(None, wait, host_events.before_sending),
    Task.PREPARING: _Row(forward.prepared, forward.prepare_timed_out, host_events.before_sending),
    Task.AWAITING_GROUP: _Row(None, wait, host_events.awaiting_group),
    Task.SENDING: _Row(forward.sent, forward.send_timed_out, host_events.sending),
    Task.ARRIVING: _Row(forward.arrived, forward.arrive_timed_out, host_events.arriving),
    Task.DISCARDING: _Row(cleanup.discarded, wait, host_events.discarding),
    Task.COMMITTING: _Row(cleanup.committed, wait, host_events.committing),
    Task.HALTING: _Row(rollback.halted, wait, host_events.halting),
    Task.RESTORING: _Row(rollback.restored, wait, host_events.restoring),
    Task.DELETING: _Row(delete.destroyed, wait, host_events.destroying),
    Task.REQUEUEING: _Row(delete.destroyed, wait, host_events.destroying),
    # While it awaits a confirm or a revert.
    None: _Row(None, wait, host_events.resized),
    Task.AUTOSTARTING: _Row(power.changed, wait, host_events.resized),
}


def step(server: Server, event: Event, ctx: Context) -> Transition | None:
    """None if it is taken as by a server that does not move."""
    row = _TABLE[server.task]
    match event:
        case events.CommandFinished(result):
            awaited = (result.host, result.generation) == (server.addressee, server.generation)
            if row.finished is None or not awaited:
                return Transition(server)
            taken = row.finished(server, _believable(result, server.task), ctx)
            return taken.after(RecordGuest(result.host, result.power))
        case events.PowerReported():
            return host_events.reported(server, event, ctx)
        case events.MoveHostRebooted(host):
            return host_events.rebooted(server, host, ctx)
        case events.Blocked():
            return requests.restrict(server, event, ctx)
        case events.GroupMoveReady(arrived):
            return forward.group_ready(server, arrived, ctx)
        case events.GroupMoveFailed():
            return forward.group_failed(server, ctx)
        case events.TimedOut():
            return row.timed_out(server, ctx)
        case events.HostForcedDown():  # `skip_lost_hosts` follows every step
            return Transition(server)
    return None


def _believable(result: ServerResult, task: Task | None) -> ServerResult:
    """The other copy is removed on the strength of these, so they must show a guest."""
    takes_over = task in (Task.ARRIVING, Task.RESTORING)
    if takes_over and result.done and result.power is None:
        return replace(result, status=ResultStatus.FAILED, message="The host shows no guest.")
    return result


def skip_lost_hosts(taken: Transition, ctx: Context) -> Transition:
    """Go on past each step that a host which is forced down would have to take."""
    while ctx.lost and taken.server.move:
        further = _TABLE[taken.server.task].host_lost(taken.server, ctx)
        if further is None:
            break
        taken = further.after(*taken.effects)
    return taken
