"""Removing a guest, for a delete or for a build that was given up."""

from msgspec.structs import replace

from conductor.lifecycle import requeue, tasks
from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, ShrinkClaim, Transition
from hostler.model.guests import PAUSES, Power, ServerResult
from hostler.model.servers import Server, State, Task


def delete(server: Server, at: Context) -> Transition:
    deleting = server.begin_task(Task.DELETING, at.now)
    if server.host is None:
        return _gone(deleting, at)
    if at.host_forced_down:
        return host_forced_down(deleting, at)
    return Transition(deleting)


def answered(server: Server, outcome: ServerResult, at: Context) -> Transition:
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
    return Transition(emptied, (server.task_event(at.now), *requeue.loss(server, at)))
