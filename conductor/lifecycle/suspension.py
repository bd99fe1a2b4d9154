"""Suspending a leased server, and waking it. If either fails, the server is withdrawn.

A guest that is off has no memory to save. It gives up its room all the same, and wakes as it was.
"""

from msgspec.structs import replace

from conductor.lifecycle import tasks, withdrawal
from conductor.lifecycle.terms import ShrinkClaim, Situation, Step
from hostler.model.guests import Outcome, Power, Result
from hostler.model.servers import Server, State, Task

_WITH_A_GUEST = (State.ACTIVE, State.STOPPED, State.SUSPENDED)


def is_possible(server: Server) -> bool:
    if server.move:
        return False
    return server.state in _WITH_A_GUEST and server.task not in (Task.REBUILDING, Task.WITHDRAWING)


def begin(server: Server, at: Situation) -> Step:
    suspending = tasks.begin(server, Task.SUSPENDING, at)
    step = withdrawal.host_forced_down(suspending, at) if at.host_forced_down else Step(suspending)
    if server.task in (None, Task.WAKING):
        return step
    return step.after(tasks.ended(server, at, "It was cut short: the lease was preempted."))


def suspended(server: Server, outcome: Outcome, at: Situation) -> Step:
    if outcome.power not in (Power.SUSPENDED, Power.OFF):
        return _failed(server, outcome, at)
    asleep = tasks.settle(server, at, state=State.SUSPENDED, power=outcome.power)
    return Step(asleep, (tasks.ended(server, at), ShrinkClaim(outcome.host)))


def woken(server: Server, outcome: Outcome, at: Situation) -> Step:
    if outcome.result is not Result.DONE or outcome.power in (None, Power.SUSPENDED):
        return _failed(server, outcome, at)
    awake = tasks.settle(server, at, state=State.ACTIVE, power=outcome.power, fault=None)
    awake = replace(awake, state=tasks.state_with(awake, outcome.power))
    return Step(awake, (tasks.ended(server, at),))


def overdue(server: Server, at: Situation) -> Step:
    return withdrawal.begin(server, at).after(tasks.ended(server, at, "The host did not answer."))


def _failed(server: Server, outcome: Outcome, at: Situation) -> Step:
    message = outcome.message or f"The guest is {outcome.power or 'gone'}."
    event = tasks.ended(server, at, message, outcome.detail)
    return withdrawal.begin(replace(server, power=outcome.power), at).after(event)
