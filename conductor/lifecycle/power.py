"""Starting, stopping and rebooting a guest."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, Transition
from hostler.model.errors import Conflict
from hostler.model.guests import Operation, Power, ResultStatus, ServerResult
from hostler.model.servers import Action, ActionEvent, Server, State, Task

# Each verb's task, the states that allow it, and the tasks that it may cut short.
_ALLOWED: dict[Operation, tuple[Task, set[State], set[Task]]] = {
    Operation.START: (Task.STARTING, {State.STOPPED}, set()),
    Operation.STOP: (Task.STOPPING, {State.ACTIVE}, {Task.AUTOSTARTING}),
    Operation.REBOOT: (Task.REBOOTING, {State.ACTIVE}, set()),
    Operation.HARD_REBOOT: (
        Task.HARD_REBOOTING,
        {State.ACTIVE, State.STOPPED, State.ERROR},
        {Task.REBOOTING, Task.HARD_REBOOTING, Task.AUTOSTARTING},
    ),
}
TASKS = tuple(task for task, _, _ in _ALLOWED.values())


def check_allowed(server: Server, verb: Operation, at: Context) -> None:
    _, states, superseded = _ALLOWED[verb]
    refusal = f"Cannot {verb} server {server.id}"
    resuming = server.task in superseded & {Task.AUTOSTARTING} and server.move is None
    if server.state not in states and not resuming:
        raise Conflict(f"{refusal} while it is in vm_state {server.state}.")
    if server.task is not None and server.task not in superseded:
        raise Conflict(f"{refusal} while it is {tasks.occupation(server)}.")
    if server.host is None or server.launched_at is None:
        raise Conflict(f"{refusal}: it was never built.")
    if at.host_forced_down:
        raise Conflict(f"{refusal}: its host is forced down.")


def begin(server: Server, verb: Operation, at: Context) -> Transition:
    task, _, _ = _ALLOWED[verb]
    return Transition(tasks.begin(server, task, at))


def answered(server: Server, outcome: ServerResult, at: Context) -> Transition:
    failure = None if outcome.status is ResultStatus.DONE else outcome.message
    known = tasks.settle(server, at, power=outcome.power)
    if failure is None and server.state is State.ERROR:
        known = tasks.settle(known, at, state=State.ACTIVE, fault=None)
    settled = tasks.settle(known, at, state=tasks.state_with(known, outcome.power))
    return Transition(settled, (tasks.ended(server, at, failure, outcome.detail),))


def unanswered(server: Server, at: Context) -> Transition:
    """The generation stays, so that an answer that comes after all is still believed."""
    return Transition(
        tasks.settle(server, at), (tasks.ended(server, at, "The host did not answer."),)
    )


# Tasks that leave a guest running, and what each becomes. The agent may have finished one just
# before the reboot, and would answer its generation from the journal.
_AGAIN = {
    Task.SPAWNING: Task.SPAWNING,
    Task.STARTING: Task.AUTOSTARTING,
    Task.AUTOSTARTING: Task.AUTOSTARTING,
    Task.REBOOTING: Task.AUTOSTARTING,
    Task.HARD_REBOOTING: Task.HARD_REBOOTING,
}


def host_rebooted(server: Server, power: Power, request_id: str, at: Context) -> Transition:
    """`request_id` is for the history, if the server is serving no request."""
    state = tasks.state_with(server, power)
    if server.task in _AGAIN:
        return Transition(tasks.begin(server, _AGAIN[server.task], at, power=power, state=state))
    if server.task is Task.WAKING and server.power is not Power.OFF:  # its saved memory is spent
        return Transition(
            tasks.begin(server, Task.AUTOSTARTING, at, power=power, state=State.STOPPED)
        )
    if server.task is Task.REBUILDING and server.rebuild and not server.rebuild.stay_off:
        again = replace(server.rebuild, generation=server.generation + 1)
        return Transition(tasks.begin(server, Task.REBUILDING, at, rebuild=again))
    if server.task is not None or server.state is not State.ACTIVE:
        return Transition(server)
    begun = ActionEvent(
        server_id=server.id, request_id=request_id, started_at=at.now, action=Action.START
    )
    server = replace(server, request_id=request_id)
    return Transition(
        tasks.begin(server, Task.AUTOSTARTING, at, power=power, state=state), (begun,)
    )
