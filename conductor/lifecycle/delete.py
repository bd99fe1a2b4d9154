"""Destroying a guest: for a delete, for a build that was given up, or to requeue its lease."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, ShrinkClaim, Transition
from hostler.model.guests import PAUSES, Power, ServerResult
from hostler.model.servers import ActionEvent, Server, State, Task

_REQUEUED = "Its lease was preempted, and this cloud requeues leases instead of suspending them."


def requeue(server: Server, at: Context) -> Transition:
    withdrawing = server.begin_task(Task.REQUEUEING, at.now)
    if server.host is None:
        return Transition(_waiting(withdrawing, at))
    if at.host_forced_down:
        return requeue_host_forced_down(withdrawing, at)
    return Transition(withdrawing)


def requeued(server: Server, outcome: ServerResult, at: Context) -> Transition:
    if outcome.power is None:
        events = server.task_event(at.now), *_disks_requeued(server, at)
        return Transition(_waiting(server, at), (*events, ReleaseClaim(outcome.host)))
    fault = tasks.fault(outcome.message, outcome.detail, at)
    # The lease fails. Whatever is left of the guest must not outlast it.
    stuck = server.begin_task(
        Task.ABANDONING, at.now, state=State.ERROR, power=outcome.power, fault=fault
    )
    return Transition(stuck, (server.task_event(at.now, outcome.message, outcome.detail),))


def requeue_host_forced_down(server: Server, at: Context) -> Transition:
    """It does not wait again: if the host is alive after all, the guest would run twice."""
    assert server.host is not None
    message = f"The server was given up: its host was forced down while it was {server.task}."
    failed = tasks.without_claim(server).end_task(
        at.now,
        state=State.ERROR,
        fault=tasks.fault(message, f"Host {server.host}.", at),
        generation=server.generation + 1,
    )
    events = server.task_event(at.now, message), *_disks_requeued(server, at)
    return Transition(failed, (*events, ReleaseClaim(server.host), LeaveBehind(server.host)))


def _disks_requeued(server: Server, at: Context) -> tuple[ActionEvent, ...]:
    """The history's line for the disks that a requeue has destroyed, if it had any."""
    return () if server.launched_at is None else (tasks.disks_lost(server, _REQUEUED, at),)


def _waiting(server: Server, at: Context) -> Server:
    """As it was when it was submitted. It keeps its quota and its addresses."""
    return server.end_task(
        at.now,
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


def delete(server: Server, at: Context) -> Transition:
    deleting = server.begin_task(Task.DELETING, at.now)
    if server.host is None:
        return _gone(deleting, at)
    if at.host_forced_down:
        return host_forced_down(deleting, at)
    return Transition(deleting)


def destroyed(server: Server, outcome: ServerResult, at: Context) -> Transition:
    if outcome.power is None:
        return _gone(server, at).after(ReleaseClaim(outcome.host))
    fault = tasks.fault(outcome.message, outcome.detail, at)
    # From ERROR a hard reboot would start a guest that claims only its disk.
    asleep = server.state is State.SUSPENDED and outcome.power not in (Power.RUNNING, *PAUSES)
    state = State.SUSPENDED if asleep else State.ERROR
    stuck = server.end_task(at.now, state=state, power=outcome.power, fault=fault)
    line = server.task_event(at.now, outcome.message, outcome.detail)
    # The delete may have cut short a wake, for which the claim had grown.
    return Transition(stuck, (line, ShrinkClaim(outcome.host)) if asleep else (line,))


def host_forced_down(server: Server, at: Context) -> Transition:
    assert server.host is not None
    return _gone(server, at).after(ReleaseClaim(server.host), LeaveBehind(server.host))


def _gone(server: Server, at: Context) -> Transition:
    emptied = tasks.without_claim(server).end_task(at.now)
    if server.task is Task.DELETING:
        emptied = replace(emptied, state=State.DELETED, deleted_at=at.now, group_id=None)
        return Transition(emptied, (server.task_event(at.now),))
    # Only a requeue that went wrong abandons a server that has been built.
    return Transition(emptied, (server.task_event(at.now), *_disks_requeued(server, at)))
