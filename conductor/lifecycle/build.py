"""How a build ends."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import (
    Context,
    CountBuild,
    Effect,
    LeaveBehind,
    ReleaseClaim,
    Transition,
)
from hostler.model.guests import ResultStatus, ServerResult
from hostler.model.servers import Blocker, Retry, Server, State, Task


def spawned(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.status is ResultStatus.DONE:
        built = server.end_task(ctx.now, state=State.ACTIVE, launched_at=ctx.now)
        built = replace(built, power=result.power, state=tasks.state_with(built, result.power))
        return Transition(
            built, (server.task_event(ctx.now), CountBuild(result.host, succeeded=True))
        )

    effects: list[Effect] = [server.task_event(ctx.now, result.message, result.detail)]
    if result.status is ResultStatus.FAILED:
        effects.append(CountBuild(result.host, succeeded=False))
    if result.power is not None:
        return _abandon(server, result.message, result.detail, ctx).after(*effects)

    effects.append(ReleaseClaim(result.host))
    if server.attempt >= ctx.max_attempts:
        message = (
            f"Exceeded maximum number of retries. Attempt {server.attempt} of {ctx.max_attempts} "
            f"ended with: {result.message}"
        )
        fault = tasks.fault(message, result.detail, ctx)
        failed = tasks.without_claim(server).end_task(ctx.now, state=State.ERROR, fault=fault)
        return Transition(failed, tuple(effects))

    earlier = server.retry or Retry(failed_hosts=(), named_hosts=(), last_failure="")
    retry = Retry(
        failed_hosts=(*earlier.failed_hosts, result.host),
        named_hosts=result.named_hosts or earlier.named_hosts,
        last_failure=result.message,
    )
    return Transition(
        server.begin_task(Task.SCHEDULING, ctx.now, host=None, retry=retry), tuple(effects)
    )


def timed_out(server: Server, ctx: Context) -> Transition:
    """The host may yet build the guest, so the claim stays until it confirms that it has none."""
    waited = ctx.now - server.idle_since
    message = f"The build timed out: its host gave no result in {waited:.0f} seconds."
    detail = f"Host {server.host} passed [DEFAULT] instance_build_timeout."
    return _abandon(server, message, detail, ctx).after(server.task_event(ctx.now, message, detail))


def host_forced_down(server: Server, ctx: Context) -> Transition:
    """Not rescheduled: if the host is alive after all, the guest would run twice."""
    assert server.host is not None
    message = "The build was given up: its host was forced down."
    failed = tasks.without_claim(server).end_task(
        ctx.now,
        state=State.ERROR,
        fault=tasks.fault(message, f"Host {server.host}.", ctx),
        generation=server.generation + 1,
    )
    event = server.task_event(ctx.now, message)
    return Transition(failed, (event, ReleaseClaim(server.host), LeaveBehind(server.host)))


def blocked(server: Server, blocker: Blocker, ctx: Context) -> Transition:
    """One that waits for its lease goes on waiting, unless the block is for good."""
    under_way = server.task in (Task.SCHEDULING, Task.SPAWNING)
    if not (under_way or (blocker.final and tasks.awaits_lease(server))):
        return Transition(server)
    message = f"The build was given up: {blocker.cause}."
    event = server.task_event(ctx.now, message)
    if server.host is not None:
        return _abandon(server, message, "", ctx).after(event)
    fault = tasks.fault(message, "", ctx)
    failed = tasks.without_claim(server).end_task(ctx.now, state=State.ERROR, fault=fault)
    return Transition(failed, (event,))


def _abandon(server: Server, message: str, detail: str, ctx: Context) -> Transition:
    fault = tasks.fault(message, detail, ctx)
    return Transition(server.begin_task(Task.ABANDONING, ctx.now, state=State.ERROR, fault=fault))
