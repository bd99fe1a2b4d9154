"""The tasks that change only a guest's power, and what a reboot of its host calls for."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.actions import TASKS
from conductor.lifecycle.events import Context, Transition
from hostler.model.guests import Power, ServerResult
from hostler.model.servers import Action, ActionEvent, Server, State, Task


def changed(server: Server, result: ServerResult, ctx: Context) -> Transition:
    recovered = result.done and server.state is State.ERROR
    known = replace(server, state=State.ACTIVE, fault=None) if recovered else server
    known = tasks.with_power(known, result.power).end_task(ctx.now)
    return Transition(known, (tasks.result_event(server, result, ctx),))


def unanswered(server: Server, ctx: Context) -> Transition:
    """The generation stays, so that an answer that comes after all is still believed."""
    return Transition(server.end_task(ctx.now), (server.task_event(ctx.now, tasks.NO_ANSWER),))


def host_rebooted(server: Server, power: Power, request_id: str, ctx: Context) -> Transition:
    """`request_id` is for the history, if the server is serving no request."""
    seen = tasks.with_power(server, power)
    if server.task and (again := TASKS[server.task].after_reboot):
        return Transition(seen.begin_task(again, ctx.now))
    if server.task is Task.WAKING and server.power is not Power.OFF:  # its saved memory is spent
        return Transition(seen.begin_task(Task.AUTOSTARTING, ctx.now, state=State.STOPPED))
    if server.task is Task.REBUILDING and server.rebuild and not server.rebuild.stay_off:
        rebuild = replace(server.rebuild, generation=server.generation + 1)
        return Transition(server.begin_task(Task.REBUILDING, ctx.now, rebuild=rebuild))
    if server.task is not None or server.state is not State.ACTIVE:
        return Transition(server)
    begun = ActionEvent.accepted(server.id, Action.START, request_id, ctx.now)
    return Transition(seen.begin_task(Task.AUTOSTARTING, ctx.now, request_id=request_id), (begun,))
