"""Destroying a guest: for a delete, for a build that was given up, or to requeue its lease."""

from msgspec.structs import replace

from conductor.lifecycle import common
from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, Transition
from hostler.model.guests import ServerResult
from hostler.model.servers import ActionEvent, Server, State, Task

LOST_IN_A_REQUEUE = "The server was given up: its host was forced down while it was being requeued."
_REQUEUED = "Its lease was preempted, and this cloud requeues leases instead of suspending them."


def begin(server: Server, task: Task, ctx: Context) -> Transition:
    begun = server.begin_task(task, ctx.now)
    if server.host is None:
        return _gone(begun, ctx)
    return host_forced_down(begun, ctx) if server.host in ctx.lost else Transition(begun)


def destroyed(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.power is None:
        return _gone(server, ctx).after(ReleaseClaim(result.host))
    server = replace(server, power=result.power)
    if server.task is Task.REQUEUEING:
        # The lease fails. Whatever is left of the guest must not outlast it.
        return common.abandon(server, result.message, result.detail, ctx)
    line = server.task_event(ctx.now, result.message, result.detail)
    stuck = server.end_task(ctx.now, fault=common.fault(result.message, result.detail, ctx))
    if server.state is not State.SUSPENDED or result.power in common.IN_MEMORY:
        return Transition(replace(stuck, state=State.ERROR), (line,))
    # From ERROR a hard reboot would start a guest that claims only its disk. The delete may have
    # cut short a wake, for which the claim had grown.
    return Transition(stuck, (line, common.keep_only_disk(server, result.host)))


def host_forced_down(server: Server, ctx: Context) -> Transition:
    assert server.host is not None
    if server.task is Task.REQUEUEING:
        return common.give_up_on_host(server, LOST_IN_A_REQUEUE, ctx, *_disks_lost(server, ctx))
    return _gone(server, ctx).after(ReleaseClaim(server.host), LeaveBehind(server.host))


def _gone(server: Server, ctx: Context) -> Transition:
    line = server.task_event(ctx.now)
    if server.task is Task.REQUEUEING:
        lines = (line, *_disks_lost(server, ctx)) if server.host else ()
        return Transition(_waiting(server, ctx), lines)
    emptied = common.without_claim(server).end_task(ctx.now)
    if server.task is Task.DELETING:
        deleted = replace(emptied, state=State.DELETED, deleted_at=ctx.now, group_id=None)
        return Transition(deleted, (line,))
    # Only a requeue that went wrong abandons a server that has been built.
    return Transition(emptied, (line, *_disks_lost(server, ctx)))


def _disks_lost(server: Server, ctx: Context) -> tuple[ActionEvent, ...]:
    """The history's line for the disks that a requeue has destroyed, if it had any."""
    return () if server.launched_at is None else (common.disks_lost(server, _REQUEUED, ctx),)


def _waiting(server: Server, ctx: Context) -> Server:
    """As it was when it was submitted. It keeps its quota and its addresses."""
    return server.end_task(
        ctx.now,
        state=State.BUILDING,
        host=None,
        power=None,
        retry=None,
        rebuild=None,
        unrestored=None,
        rescue=None,
        machine=None,
        start_on_wake=None,
        fault=None,
        launched_at=None,
    )
