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


def spawned(server: Server, outcome: ServerResult, at: Context) -> Transition:
    if outcome.status is ResultStatus.DONE:
        built = server.end_task(at.now, state=State.ACTIVE, launched_at=at.now)
        built = replace(built, power=outcome.power, state=tasks.state_with(built, outcome.power))
        return Transition(
            built, (server.task_event(at.now), CountBuild(outcome.host, succeeded=True))
        )

    effects: list[Effect] = [server.task_event(at.now, outcome.message, outcome.detail)]
    if outcome.status is ResultStatus.FAILED:
        effects.append(CountBuild(outcome.host, succeeded=False))
    if outcome.power is not None:
        return _abandon(server, outcome.message, outcome.detail, at).after(*effects)

    effects.append(ReleaseClaim(outcome.host))
    if server.attempt >= at.max_attempts:
        message = (
            f"Exceeded maximum number of retries. Attempt {server.attempt} of {at.max_attempts} "
            f"ended with: {outcome.message}"
        )
        fault = tasks.fault(message, outcome.detail, at)
        failed = tasks.without_claim(server).end_task(at.now, state=State.ERROR, fault=fault)
        return Transition(failed, tuple(effects))

    earlier = server.retry or Retry(failed_hosts=(), named_hosts=(), last_failure="")
    retry = Retry(
        failed_hosts=(*earlier.failed_hosts, outcome.host),
        named_hosts=outcome.named_hosts or earlier.named_hosts,
        last_failure=outcome.message,
    )
    return Transition(
        server.begin_task(Task.SCHEDULING, at.now, host=None, retry=retry), tuple(effects)
    )


def timed_out(server: Server, at: Context) -> Transition:
    """The host may yet build the guest, so the claim stays until it confirms that it has none."""
    waited = at.now - server.idle_since
    message = f"The build timed out: its host gave no result in {waited:.0f} seconds."
    detail = f"Host {server.host} passed [DEFAULT] instance_build_timeout."
    return _abandon(server, message, detail, at).after(server.task_event(at.now, message, detail))


def host_forced_down(server: Server, at: Context) -> Transition:
    """Not rescheduled: if the host is alive after all, the guest would run twice."""
    assert server.host is not None
    message = "The build was given up: its host was forced down."
    failed = tasks.without_claim(server).end_task(
        at.now,
        state=State.ERROR,
        fault=tasks.fault(message, f"Host {server.host}.", at),
        generation=server.generation + 1,
    )
    event = server.task_event(at.now, message)
    return Transition(failed, (event, ReleaseClaim(server.host), LeaveBehind(server.host)))


def blocked(server: Server, blocker: Blocker, at: Context) -> Transition:
    """One that waits for its lease goes on waiting, unless the block is for good."""
    under_way = server.task in (Task.SCHEDULING, Task.SPAWNING)
    if not (under_way or (blocker.final and tasks.awaits_lease(server))):
        return Transition(server)
    message = f"The build was given up: {blocker.cause}."
    event = server.task_event(at.now, message)
    if server.host is not None:
        return _abandon(server, message, "", at).after(event)
    fault = tasks.fault(message, "", at)
    failed = tasks.without_claim(server).end_task(at.now, state=State.ERROR, fault=fault)
    return Transition(failed, (event,))


def _abandon(server: Server, message: str, detail: str, at: Context) -> Transition:
    fault = tasks.fault(message, detail, at)
    return Transition(server.begin_task(Task.ABANDONING, at.now, state=State.ERROR, fault=fault))
