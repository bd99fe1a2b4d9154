"""Starting, stopping and rebooting a guest."""

from conductor.lifecycle import tasks
from conductor.lifecycle.terms import Situation, Step
from hostler.model.errors import Conflict
from hostler.model.guests import Outcome, Result, Verb
from hostler.model.servers import Server, State, Task

# Each verb's task, the states that allow it, and the tasks that it may cut short.
_ALLOWED: dict[Verb, tuple[Task, set[State], set[Task]]] = {
    Verb.START: (Task.STARTING, {State.STOPPED}, set()),
    Verb.STOP: (Task.STOPPING, {State.ACTIVE}, {Task.RESUMING}),
    Verb.REBOOT: (Task.REBOOTING, {State.ACTIVE}, set()),
    Verb.HARD_REBOOT: (
        Task.HARD_REBOOTING,
        {State.ACTIVE, State.STOPPED, State.ERROR},
        {Task.REBOOTING, Task.HARD_REBOOTING, Task.RESUMING},
    ),
}
TASKS = tuple(task for task, _, _ in _ALLOWED.values())


def check_allowed(server: Server, verb: Verb, at: Situation) -> None:
    _, states, superseded = _ALLOWED[verb]
    refusal = f"Cannot {verb} server {server.id}"
    resuming = server.task in superseded & {Task.RESUMING} and server.move is None
    if server.state not in states and not resuming:
        raise Conflict(f"{refusal} while it is in vm_state {server.state}.")
    if server.task is not None and server.task not in superseded:
        raise Conflict(f"{refusal} while it is {tasks.occupation(server)}.")
    if server.host is None or server.launched_at is None:
        raise Conflict(f"{refusal}: it was never built.")
    if at.host_forced_down:
        raise Conflict(f"{refusal}: its host is forced down.")


def begin(server: Server, verb: Verb, at: Situation) -> Step:
    task, _, _ = _ALLOWED[verb]
    return Step(tasks.begin(server, task, at))


def answered(server: Server, outcome: Outcome, at: Situation) -> Step:
    failure = None if outcome.result is Result.DONE else outcome.message
    known = tasks.settle(server, at, power=outcome.power)
    if failure is None and server.state is State.ERROR:
        known = tasks.settle(known, at, state=State.ACTIVE, fault=None)
    settled = tasks.settle(known, at, state=tasks.state_with(known, outcome.power))
    return Step(settled, (tasks.ended(server, at, failure, outcome.detail),))


def unanswered(server: Server, at: Situation) -> Step:
    """The generation stays, so that an answer that comes after all is still believed."""
    return Step(tasks.settle(server, at), (tasks.ended(server, at, "The host did not answer."),))
