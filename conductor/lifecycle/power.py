"""The tasks that change only a guest's power, and what a reboot of its host calls for."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.actions import TASKS
from conductor.lifecycle.events import Context, Transition
from hostler.model.guests import Power, ResultStatus, ServerResult
from hostler.model.servers import Action, ActionEvent, Server, State, Task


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


def host_rebooted(server: Server, power: Power, request_id: str, at: Context) -> Transition:
    """`request_id` is for the history, if the server is serving no request."""
    state = tasks.state_with(server, power)
    if server.task and (again := TASKS[server.task].after_reboot):
        return Transition(tasks.begin(server, again, at, power=power, state=state))
    if server.task is Task.WAKING and server.power is not Power.OFF:  # its saved memory is spent
        return Transition(
            tasks.begin(server, Task.AUTOSTARTING, at, power=power, state=State.STOPPED)
        )
    if server.task is Task.REBUILDING and server.rebuild and not server.rebuild.stay_off:
        rebuild = replace(server.rebuild, generation=server.generation + 1)
        return Transition(tasks.begin(server, Task.REBUILDING, at, rebuild=rebuild))
    if server.task is not None or server.state is not State.ACTIVE:
        return Transition(server)
    begun = ActionEvent(
        server_id=server.id, request_id=request_id, started_at=at.now, action=Action.START
    )
    server = replace(server, request_id=request_id)
    return Transition(
        tasks.begin(server, Task.AUTOSTARTING, at, power=power, state=state), (begun,)
    )
