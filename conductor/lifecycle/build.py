"""How a build ends, and a rebuild, in which a server keeps its host and its claim."""

from msgspec.structs import replace

from conductor.lifecycle import common
from conductor.lifecycle.events import Context, CountBuild, Effect, ReleaseClaim, Transition
from conductor.lifecycle.rescue import in_doubt
from hostler.model.guests import ServerResult
from hostler.model.servers import Blocker, Rebuild, Server, Spec, State, Task
from hostler.model.tasks import ResultStatus


def spawned(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.done:
        built = common.with_power(server, result.power, State.ACTIVE)
        lines = server.task_event(ctx.now), CountBuild(result.host, succeeded=True)
        return Transition(built.end_task(ctx.now, launched_at=ctx.now), lines)

    effects: tuple[Effect, ...] = ()
    if result.status is ResultStatus.FAILED:
        effects = (CountBuild(result.host, succeeded=False),)
    if result.power is not None:
        return common.abandon(server, result.message, result.detail, ctx).after(*effects)

    effects = (common.result_event(server, result, ctx), *effects, ReleaseClaim(result.host))
    if server.attempt >= ctx.max_attempts:
        message = (
            f"Exceeded maximum number of retries. Attempt {server.attempt} of {ctx.max_attempts} "
            f"ended with: {result.message}"
        )
        return Transition(common.give_up(server, message, result.detail, ctx), effects)
    retry = common.retry_without(server.retry, result.host, result.message, result.named_hosts)
    again = server.begin_task(Task.SCHEDULING, ctx.now, host=None, retry=retry)
    return Transition(again, effects)


def timed_out(server: Server, ctx: Context) -> Transition:
    """The host may yet build the guest."""
    return common.abandon(server, *common.timeout(server, "build", ctx), ctx)


def host_forced_down(server: Server, ctx: Context) -> Transition:
    return common.give_up_on_host(server, "The build was given up: its host was forced down.", ctx)


def blocked(server: Server, blocker: Blocker, ctx: Context) -> Transition:
    """One that waits for its lease goes on waiting, unless the block is for good."""
    under_way = server.task in (Task.SCHEDULING, Task.SPAWNING)
    if not (under_way or (blocker.final and common.awaits_lease(server))):
        return Transition(server)
    message = f"The build was given up: {blocker.cause}."
    if server.host is not None:
        return common.abandon(server, message, "", ctx)
    return Transition(
        common.give_up(server, message, "", ctx), (server.task_event(ctx.now, message),)
    )


def begin_rebuild(server: Server, spec: Spec, ctx: Context) -> Transition:
    failed = unfinished_rebuild(server)
    record = Rebuild(
        generation=server.generation + 1,
        old_spec=server.spec,
        new_spec=spec,
        stay_off=failed.stay_off if failed else server.state is State.STOPPED,
        earlier=server.rebuild.doubts if server.rebuild else {},
    )
    return Transition(
        server.begin_task(
            Task.REBUILDING, ctx.now, spec=spec, rebuild=record, rescue=in_doubt(server.rescue)
        )
    )


def unfinished_rebuild(server: Server) -> Rebuild | None:
    """The server's last command, if it is a rebuild that is under way or has failed."""
    record = server.rebuild
    return record if record and record.generation == server.generation else None


def rebuilt(server: Server, result: ServerResult, ctx: Context) -> Transition:
    """Also takes a success that comes after the rebuild was given up."""
    assert server.rebuild is not None
    if not result.done:
        # Even with no guest its old disks may be whole, so it keeps its host and its claim.
        return _fail_rebuild(
            replace(server, power=result.power), result.message, result.detail, ctx
        )
    fresh = replace(
        server, spec=server.rebuild.new_spec, rebuild=None, rescue=None, unrestored=None, fault=None
    )
    fresh = common.with_power(fresh, result.power, State.ACTIVE)
    line = replace(server.task_event(ctx.now), step=Task.REBUILDING)
    return Transition(fresh.end_task(ctx.now, launched_at=ctx.now), (line,))


def follow_disks(server: Server, result: ServerResult) -> Server:
    """A rebuild that failed or was cut short may have taken effect. The next result tells."""
    record = server.rebuild
    if not (record and record.in_doubt) or result.power is None or result.host != server.host:
        return server
    spec = record.doubts.get(result.disks_made_at or 0, record.old_spec)
    known = replace(server, rebuild=replace(record, in_doubt=False, earlier={}))
    # It may have been resized since 0.1.0 left this record.
    if spec == server.spec or spec.flavor != server.spec.flavor:
        return known
    move = server.move and replace(server.move, old_spec=spec, new_spec=spec)  # an evacuation
    return replace(known, spec=spec, move=move)


def rebuild_timed_out(server: Server, ctx: Context) -> Transition:
    return _fail_rebuild(server, *common.timeout(server, "rebuild", ctx), ctx)


def rebuild_forced_down(server: Server, ctx: Context) -> Transition:
    message = "The rebuild was given up: its host was forced down."
    return _fail_rebuild(server, message, f"Host {server.host}.", ctx)


def _fail_rebuild(server: Server, message: str, detail: str, ctx: Context) -> Transition:
    """The server shows the last image that it is known to have been made from."""
    assert server.rebuild is not None
    fault = common.fault(message, detail, ctx)
    failed = server.end_task(ctx.now, state=State.ERROR, spec=server.rebuild.old_spec, fault=fault)
    return Transition(failed, (server.task_event(ctx.now, message, detail),))
