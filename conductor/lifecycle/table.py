"""Which transition an event causes."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from conductor.lifecycle import actions, build, delete, power, rebuild, suspension, tasks
from conductor.lifecycle.events import (
    Blocked,
    CommandFinished,
    Context,
    Dismissed,
    Event,
    HostForcedDown,
    HostRebooted,
    MoveDecided,
    MoveRequested,
    PowerReported,
    Preempted,
    RecordGuest,
    Requested,
    TimedOut,
    Transition,
)
from conductor.lifecycle.moves import delete as move_delete
from conductor.lifecycle.moves import requests, steps
from conductor.lifecycle.moves import table as moving
from hostler.model.errors import Conflict
from hostler.model.guests import Operation, Power, ResultStatus, ServerResult
from hostler.model.servers import PROJECT_DISABLED, Action, ActionEvent, Server, State, Task


def _wait(server: Server, ctx: Context) -> Transition:
    return Transition(server)


class _Row(NamedTuple):
    finished: Callable[[Server, ServerResult, Context], Transition]
    timed_out: Callable[[Server, Context], Transition]
    host_forced_down: Callable[[Server, Context], Transition]


# The tasks that an agent performs. SCHEDULING ends in the scheduler's own transaction.
_TABLE = dict.fromkeys(actions.POWER_TASKS, _Row(power.changed, power.unanswered, power.unanswered))
_TABLE |= {
    Task.AUTOSTARTING: _Row(power.changed, _wait, power.unanswered),
    Task.SPAWNING: _Row(build.spawned, build.timed_out, build.host_forced_down),
    Task.ABANDONING: _Row(delete.destroyed, _wait, delete.host_forced_down),
    Task.DELETING: _Row(delete.destroyed, _wait, delete.host_forced_down),
    Task.REBUILDING: _Row(rebuild.rebuilt, rebuild.timed_out, rebuild.host_forced_down),
    # These three wait for a host that is forced down, since it has the only copy of the disks.
    Task.SUSPENDING: _Row(suspension.suspended, suspension.suspend_timed_out, _wait),
    Task.SHUTTING_DOWN: _Row(suspension.was_shut_down, _wait, _wait),
    Task.WAKING: _Row(suspension.woken, suspension.wake_timed_out, _wait),
    Task.REQUEUEING: _Row(delete.requeued, _wait, delete.requeue_host_forced_down),
}


def step(server: Server, event: Event, ctx: Context) -> Transition:
    """Only a request or an early report is refused. Others that do not apply change nothing."""
    if server.move is None:
        return _step(server, event, ctx)
    taken = moving.step(server, event, ctx) or _step(server, event, ctx)
    return moving.skip_lost_hosts(taken, ctx)


def _step(server: Server, event: Event, ctx: Context) -> Transition:
    row = _TABLE.get(server.task) if server.task else None
    match event:
        case Requested():
            return _requested(server, event, ctx)
        case MoveRequested():
            return requests.begin(server, event, ctx)
        case MoveDecided():
            return requests.decide(server, event, ctx)
        case CommandFinished(result) if awaits(server, result):
            return _answered(server, result, ctx).after(RecordGuest(result.host, result.power))
        case PowerReported(host, report):
            guest = RecordGuest(host, report.power)
            if host != server.host:
                return Transition(server, (guest,))
            if server.task is None:
                return _observed(server, report.power, ctx).after(guest)
            if report.generation == server.generation:
                # The result is older news and would overwrite it. Refused, it is reported again.
                raise Conflict(f"The outcome of the last command for {server.id} is still due.")
            # The command has yet to end, and its result will tell.
        case Blocked(by_image):
            return build.blocked(server, by_image or PROJECT_DISABLED, ctx)
        case HostRebooted(seen, request_id):
            return power.host_rebooted(server, seen, request_id, ctx)
        case Preempted(requeue=True) if not tasks.is_leaving(server):
            return delete.requeue(server, ctx)
        case Preempted(suspend) if not (tasks.is_leaving(server) or suspension.is_busy(server)):
            return suspension.begin(server, suspend, ctx)
        case Dismissed() if not tasks.is_leaving(server):
            return _dismissed(server, event, ctx)
        case TimedOut() if row:
            return row.timed_out(server, ctx)
        case HostForcedDown() if row:
            return row.host_forced_down(server, ctx)
    return Transition(server)


def awaits(server: Server, result: ServerResult) -> bool:
    """Whether this answers the server's latest command."""
    return result.generation == server.generation and result.host == server.addressee


def times_out(server: Server) -> bool:
    """Whether `instance_build_timeout` ends its task."""
    return not server.move and server.task in _TABLE and _TABLE[server.task].timed_out is not _wait


def may_start_a_guest(operation: Operation) -> bool:
    task = actions.ACTIONS[operation].task
    return task is Task.REBUILDING or actions.TASKS[task].power is Power.RUNNING


def _requested(server: Server, request: Requested, ctx: Context) -> Transition:
    actions.check_may_change(server, request.by_admin)
    row, caller = actions.ACTIONS[request.operation], request.caller
    if row.task is Task.DELETING and server.task is Task.DELETING:
        return Transition(server)
    runs_on = row.task is not Task.REBUILDING and server.state is State.ACTIVE
    if ctx.project_disabled and may_start_a_guest(request.operation) and not runs_on:
        raise Conflict(f"{actions.cannot(row, server)}: {PROJECT_DISABLED.cause}.")
    accepted = tasks.asked(server, row.action, caller, ctx)
    server = replace(server, request_id=caller.request_id)
    if row.task is Task.DELETING:
        return _delete(server, ctx).after(accepted)
    actions.check_allowed(server, row, ctx.host_forced_down)
    if row.task is Task.REBUILDING:
        return rebuild.request(server, request.spec or server.spec, ctx).after(accepted)
    if server.unrestored:  # it is in error, so this is a hard reboot
        return steps.restore_again(server, ctx).after(accepted)
    return Transition(server.begin_task(row.task, ctx.now), (accepted,))


def _dismissed(server: Server, dismissal: Dismissed, ctx: Context) -> Transition:
    accepted = ActionEvent.accepted(
        server.id, Action.DELETE, dismissal.request_id, ctx.now, dismissal.caller
    )
    step = _delete(replace(server, request_id=dismissal.request_id), ctx)
    if server.host and server.launched_at is not None:
        step = step.after(tasks.disks_lost(server, dismissal.cause, ctx))
    return step.after(accepted)


def _delete(server: Server, ctx: Context) -> Transition:
    return (
        move_delete.begin(server, Task.DELETING, ctx) if server.move else delete.delete(server, ctx)
    )


def _answered(server: Server, result: ServerResult, ctx: Context) -> Transition:
    done = result.status is ResultStatus.DONE
    if done and result.machine and server.machine is None:
        server = replace(server, machine=result.machine)
    if row := _TABLE.get(server.task) if server.task else None:
        return row.finished(server, result, ctx)
    if done and rebuild.unsuccessful(server):
        return rebuild.rebuilt(server, result, ctx)
    return _observed(server, result.power, ctx)


def _observed(server: Server, seen: Power | None, ctx: Context) -> Transition:
    if seen == server.power:
        return Transition(server)
    return Transition(server.end_task(ctx.now, power=seen, state=tasks.state_with(server, seen)))
