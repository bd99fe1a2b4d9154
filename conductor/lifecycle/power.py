"""The tasks that change only a guest's power, and what a reboot of its host calls for."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.actions import TASKS
from conductor.lifecycle.events import Context, Transition
from hostler.model.guests import Power, ResultStatus, ServerResult
from hostler.model.servers import Action, ActionEvent, Server, State, Task


def changed(server: Server, result: ServerResult, ctx: Context) -> Transition:
    failure = None if result.status is ResultStatus.DONE else result.message
    known = server.end_task(ctx.now, power=result.power)
    if failure is None and server.state is State.ERROR:
        known = known.end_task(ctx.now, state=State.ACTIVE, fault=None)
    settled = known.end_task(ctx.now, state=tasks.state_with(known, result.power))
    return Transition(settled, (server.task_event(ctx.now, failure, result.detail),))


def unanswered(server: Server, ctx: Context) -> Transition:
    """The generation stays, so that an answer that comes after all is still believed."""
    return Transition(
        server.end_task(ctx.now), (server.task_event(ctx.now, "The host did not answer."),)
    )


def host_rebooted(server: Server, power: Power, request_id: str, ctx: Context) -> Transition:
    """`request_id` is for the history, if the server is serving no request."""
    state = tasks.state_with(server, power)
    if server.task and (again := TASKS[server.task].after_reboot):
        return Transition(server.begin_task(again, ctx.now, power=power, state=state))
    if server.task is Task.WAKING and server.power is not Power.OFF:  # its saved memory is spent
        return Transition(
            server.begin_task(Task.AUTOSTARTING, ctx.now, power=power, state=State.STOPPED)
        )
    if server.task is Task.REBUILDING and server.rebuild and not server.rebuild.stay_off:
        rebuild = replace(server.rebuild, generation=server.generation + 1)
        return Transition(server.begin_task(Task.REBUILDING, ctx.now, rebuild=rebuild))
    if server.task is not None or server.state is not State.ACTIVE:
        return Transition(server)
    begun = ActionEvent.accepted(server.id, Action.START, request_id, ctx.now)
    server = replace(server, request_id=request_id)
    return Transition(
        server.begin_task(Task.AUTOSTARTING, ctx.now, power=power, state=state), (begun,)
    )
