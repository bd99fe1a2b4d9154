"""How a build ends."""

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, CountBuild, Effect, ReleaseClaim, Transition
from hostler.model.guests import ServerResult
from hostler.model.servers import Blocker, Server, State, Task
from hostler.model.tasks import ResultStatus


def spawned(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.status is ResultStatus.DONE:
        built = tasks.with_power(server, result.power, State.ACTIVE)
        lines = server.task_event(ctx.now), CountBuild(result.host, succeeded=True)
        return Transition(built.end_task(ctx.now, launched_at=ctx.now), lines)

    effects: list[Effect] = [server.task_event(ctx.now, result.message, result.detail)]
    if result.status is ResultStatus.FAILED:
        effects.append(CountBuild(result.host, succeeded=False))
    if result.power is not None:
        return tasks.abandon(server, result.message, result.detail, ctx).after(*effects)

    effects.append(ReleaseClaim(result.host))
    if server.attempt >= ctx.max_attempts:
        message = (
            f"Exceeded maximum number of retries. Attempt {server.attempt} of {ctx.max_attempts} "
            f"ended with: {result.message}"
        )
        return Transition(tasks.give_up(server, message, result.detail, ctx), tuple(effects))
    retry = tasks.retry_without(server.retry, result.host, result.message, result.named_hosts)
    again = server.begin_task(Task.SCHEDULING, ctx.now, host=None, retry=retry)
    return Transition(again, tuple(effects))


def timed_out(server: Server, ctx: Context) -> Transition:
    """The host may yet build the guest."""
    said = tasks.timeout(server, "build", ctx)
    return tasks.abandon(server, *said, ctx).after(server.task_event(ctx.now, *said))


def host_forced_down(server: Server, ctx: Context) -> Transition:
    return tasks.give_up_on_host(server, "The build was given up: its host was forced down.", ctx)


def blocked(server: Server, blocker: Blocker, ctx: Context) -> Transition:
    """One that waits for its lease goes on waiting, unless the block is for good."""
    under_way = server.task in (Task.SCHEDULING, Task.SPAWNING)
    if not (under_way or (blocker.final and tasks.awaits_lease(server))):
        return Transition(server)
    message = f"The build was given up: {blocker.cause}."
    event = server.task_event(ctx.now, message)
    if server.host is not None:
        return tasks.abandon(server, message, "", ctx).after(event)
    return Transition(tasks.give_up(server, message, "", ctx), (event,))
