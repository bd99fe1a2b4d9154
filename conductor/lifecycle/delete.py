"""Destroying a guest: for a delete, for a build that was given up, or to requeue its lease."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, ShrinkClaim, Transition
from hostler.model.guests import PAUSES, Power, ServerResult
from hostler.model.servers import ActionEvent, Server, State, Task

_REQUEUED = "Its lease was preempted, and this cloud requeues leases instead of suspending them."


def requeue(server: Server, ctx: Context) -> Transition:
    requeueing = server.begin_task(Task.REQUEUEING, ctx.now)
    if server.host is None:
        return Transition(_waiting(requeueing, ctx))
    if ctx.host_forced_down:
        return requeue_host_forced_down(requeueing, ctx)
    return Transition(requeueing)


def requeued(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.power is None:
        events = server.task_event(ctx.now), *_disks_requeued(server, ctx)
        return Transition(_waiting(server, ctx), (*events, ReleaseClaim(result.host)))
    fault = tasks.fault(result.message, result.detail, ctx)
    # The lease fails. Whatever is left of the guest must not outlast it.
    stuck = server.begin_task(
        Task.ABANDONING, ctx.now, state=State.ERROR, power=result.power, fault=fault
    )
    return Transition(stuck, (server.task_event(ctx.now, result.message, result.detail),))


def requeue_host_forced_down(server: Server, ctx: Context) -> Transition:
    """It does not wait again: if the host is alive after all, the guest would run twice."""
    assert server.host is not None
    message = f"The server was given up: its host was forced down while it was {server.task}."
    failed = tasks.without_claim(server).end_task(
        ctx.now,
        state=State.ERROR,
        fault=tasks.fault(message, f"Host {server.host}.", ctx),
        generation=server.generation + 1,
    )
    events = server.task_event(ctx.now, message), *_disks_requeued(server, ctx)
    return Transition(failed, (*events, ReleaseClaim(server.host), LeaveBehind(server.host)))


def _disks_requeued(server: Server, ctx: Context) -> tuple[ActionEvent, ...]:
    """The history's line for the disks that a requeue has destroyed, if it had any."""
    return () if server.launched_at is None else (tasks.disks_lost(server, _REQUEUED, ctx),)


def _waiting(server: Server, ctx: Context) -> Server:
    """As it was when it was submitted. It keeps its quota and its addresses."""
    return server.end_task(
        ctx.now,
        state=State.BUILDING,
        host=None,
        power=None,
        retry=None,
        rebuild=None,
        machine=None,
        start_on_wake=None,
        fault=None,
        launched_at=None,
    )


def delete(server: Server, ctx: Context) -> Transition:
    deleting = server.begin_task(Task.DELETING, ctx.now)
    if server.host is None:
        return _gone(deleting, ctx)
    if ctx.host_forced_down:
        return host_forced_down(deleting, ctx)
    return Transition(deleting)


def destroyed(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.power is None:
        return _gone(server, ctx).after(ReleaseClaim(result.host))
    fault = tasks.fault(result.message, result.detail, ctx)
    # From ERROR a hard reboot would start a guest that claims only its disk.
    suspended = server.state is State.SUSPENDED and result.power not in (Power.RUNNING, *PAUSES)
    state = State.SUSPENDED if suspended else State.ERROR
    stuck = server.end_task(ctx.now, state=state, power=result.power, fault=fault)
    line = server.task_event(ctx.now, result.message, result.detail)
    # The delete may have cut short a wake, for which the claim had grown.
    return Transition(stuck, (line, ShrinkClaim(result.host)) if suspended else (line,))


def host_forced_down(server: Server, ctx: Context) -> Transition:
    assert server.host is not None
    return _gone(server, ctx).after(ReleaseClaim(server.host), LeaveBehind(server.host))


def _gone(server: Server, ctx: Context) -> Transition:
    emptied = tasks.without_claim(server).end_task(ctx.now)
    if server.task is Task.DELETING:
        emptied = replace(emptied, state=State.DELETED, deleted_at=ctx.now, group_id=None)
        return Transition(emptied, (server.task_event(ctx.now),))
    # Only a requeue that went wrong abandons a server that has been built.
    return Transition(emptied, (server.task_event(ctx.now), *_disks_requeued(server, ctx)))
