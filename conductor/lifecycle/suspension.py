"""Suspending a leased server or shutting it down, and waking it. Its disks stay, come what may.

A guest whose memory cannot be saved is shut down, and one that cannot be restored is booted. A
guest that was off gives up its room all the same, and wakes as it was.
"""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, ShrinkClaim, Transition
from hostler.model.guests import PAUSES, Power, ResultStatus, ServerResult
from hostler.model.servers import Server, State, Task

_UNINTERRUPTIBLE = (Task.SCHEDULING, Task.SPAWNING, Task.REBUILDING)
_MAKING_WAY = (Task.SUSPENDING, Task.SHUTTING_DOWN)
_STARTING = (Task.STARTING, Task.AUTOSTARTING, Task.HARD_REBOOTING)
_HOLDS_MEMORY = (Power.RUNNING, *PAUSES)
_NO_ANSWER = "The host did not answer."


def is_busy(server: Server) -> bool:
    """Its disks are being made or moved, so its preemption has to wait."""
    return server.move is not None or server.task in _UNINTERRUPTIBLE


def begin(server: Server, save: bool, at: Context) -> Transition:
    task = Task.SUSPENDING if save and server.state is not State.ERROR else Task.SHUTTING_DOWN
    step = Transition(server.begin_task(task, at.now, start_on_wake=_should_run(server)))
    if server.task in (None, Task.WAKING):
        return step
    too_slow = server.task is Task.SUSPENDING
    why = "It took too long." if too_slow else "It was cut short: the lease was preempted."
    return step.after(server.task_event(at.now, why))


def suspended(server: Server, outcome: ServerResult, at: Context) -> Transition:
    if outcome.power in (Power.SUSPENDED, Power.OFF):
        return _asleep(server, outcome, at)
    event = server.task_event(at.now, _failure(outcome), outcome.detail)
    return _shut_down(replace(server, power=outcome.power), at).after(event)


def suspend_timed_out(server: Server, at: Context) -> Transition:
    return _shut_down(server, at).after(server.task_event(at.now, _NO_ANSWER))


def was_shut_down(server: Server, outcome: ServerResult, at: Context) -> Transition:
    """A guest that still runs keeps its room, and is asked again."""
    if outcome.power not in _HOLDS_MEMORY:
        return _asleep(server, outcome, at)
    again = server.begin_task(Task.SHUTTING_DOWN, at.now, power=outcome.power)
    return Transition(
        again, (server.task_event(at.now, _failure(outcome), outcome.detail),), paced=True
    )


def woken(server: Server, outcome: ServerResult, at: Context) -> Transition:
    restored = outcome.status is ResultStatus.DONE and outcome.power not in (None, Power.SUSPENDED)
    event = server.task_event(at.now, None if restored else _failure(outcome), outcome.detail)
    boot = Task.AUTOSTARTING if restored else Task.HARD_REBOOTING
    return _awake(server, outcome.power, boot, at).after(event)


def wake_timed_out(server: Server, at: Context) -> Transition:
    event = server.task_event(at.now, _NO_ANSWER)
    return _awake(server, server.power, Task.HARD_REBOOTING, at).after(event)


def _shut_down(server: Server, at: Context) -> Transition:
    return Transition(
        server.begin_task(Task.SHUTTING_DOWN, at.now, start_on_wake=_should_run(server))
    )


def _asleep(server: Server, outcome: ServerResult, at: Context) -> Transition:
    asleep = server.end_task(at.now, state=State.SUSPENDED, power=outcome.power)
    return Transition(asleep, (server.task_event(at.now), ShrinkClaim(outcome.host)))


def _awake(server: Server, power: Power | None, boot: Task, at: Context) -> Transition:
    """`boot` is for a guest that is meant to run, and does not."""
    runs = power in _HOLDS_MEMORY
    state = tasks.state_with(replace(server, state=State.ACTIVE), power) if runs else State.STOPPED
    awake = server.end_task(at.now, state=state, power=power, fault=None, start_on_wake=None)
    return Transition(awake.begin_task(boot, at.now) if _should_run(server) and not runs else awake)


def _should_run(server: Server) -> bool:
    preempted = server.state is State.SUSPENDED or server.task in _MAKING_WAY
    if preempted and server.start_on_wake is not None:
        return server.start_on_wake
    if server.state is State.SUSPENDED:
        return server.power is Power.SUSPENDED
    runs = server.state is State.ACTIVE or server.power in _HOLDS_MEMORY
    return server.task in _STARTING or (runs and server.task is not Task.STOPPING)


def _failure(outcome: ServerResult) -> str:
    return outcome.message or f"The guest is {outcome.power or 'gone'}."
