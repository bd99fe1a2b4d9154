"""Giving a guest fresh disks. The server keeps its host and its claim."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, Transition
from hostler.model.guests import ServerResult
from hostler.model.servers import Rebuild, Server, Spec, State, Task
from hostler.model.tasks import ResultStatus


def request(server: Server, spec: Spec, ctx: Context) -> Transition:
    failed = unsuccessful(server)
    record = Rebuild(
        generation=server.generation + 1,
        former=server.spec,
        wanted=spec,
        stay_off=failed.stay_off if failed else server.state is State.STOPPED,
    )
    return Transition(server.begin_task(Task.REBUILDING, ctx.now, spec=spec, rebuild=record))


def unsuccessful(server: Server) -> Rebuild | None:
    """The server's last command, if it is a rebuild that is under way or has failed."""
    record = server.rebuild
    return record if record and record.generation == server.generation else None


def rebuilt(server: Server, result: ServerResult, ctx: Context) -> Transition:
    """Also takes a success that comes after the rebuild was given up."""
    assert server.rebuild is not None
    if result.status is not ResultStatus.DONE:
        # Even with no guest its old disks may be whole, so it keeps its host and its claim.
        return _fail(replace(server, power=result.power), result.message, result.detail, ctx)
    fresh = replace(server, spec=server.rebuild.wanted, rebuild=None, unrestored=None, fault=None)
    fresh = tasks.with_power(fresh, result.power, State.ACTIVE)
    line = replace(server.task_event(ctx.now), step=Task.REBUILDING)
    return Transition(fresh.end_task(ctx.now, launched_at=ctx.now), (line,))


def timed_out(server: Server, ctx: Context) -> Transition:
    return _fail(server, *tasks.timeout(server, "rebuild", ctx), ctx)


def host_forced_down(server: Server, ctx: Context) -> Transition:
    message = "The rebuild was given up: its host was forced down."
    return _fail(server, message, f"Host {server.host}.", ctx)


def _fail(server: Server, message: str, detail: str, ctx: Context) -> Transition:
    """The server shows the last image that it is known to have been made from."""
    assert server.rebuild is not None
    fault = tasks.fault(message, detail, ctx)
    failed = server.end_task(ctx.now, state=State.ERROR, spec=server.rebuild.former, fault=fault)
    return Transition(failed, (server.task_event(ctx.now, message, detail),))
