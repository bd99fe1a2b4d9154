"""The small changes that all transitions are made of."""

from msgspec.structs import replace

from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, ShrinkClaim, Transition
from hostler.model.allocations import Amounts, Claim
from hostler.model.errors import Conflict
from hostler.model.guests import PAUSES, Power, PowerReport, ServerResult
from hostler.model.identity import Caller
from hostler.model.ids import request_id_for
from hostler.model.servers import (
    GUEST_STATES,
    STATE_BY_POWER,
    Action,
    ActionEvent,
    Fault,
    Retry,
    Server,
    State,
    Task,
)

MAX_FAULT_LENGTH = 255
IN_MEMORY = frozenset({Power.RUNNING, *PAUSES})
NO_ANSWER = "The host did not answer."


def awaits_lease(server: Server) -> bool:
    return server.state is State.BUILDING and server.task is None and server.lease_id is not None


def is_deleting(server: Server) -> bool:
    """Or is deleted already."""
    return server.state is State.DELETED or server.task is Task.DELETING


def without_claim(server: Server) -> Server:
    """For a server that will never have a guest again, and so holds nothing."""
    return replace(server, host=None, power=None, holds_quota=False, unrestored=None)


def keep_only_disk(server: Server, host: str) -> ShrinkClaim:
    disk_mb = server.spec.flavor.amounts.disk_mb + (server.extra_disk_mb or 0)
    return ShrinkClaim(Claim(server.id, host, Amounts(disk_mb=disk_mb)))


def asked(server: Server, action: Action, caller: Caller, ctx: Context) -> ActionEvent:
    """The history's line for a request that is accepted."""
    return ActionEvent.accepted(server.id, action, caller.request_id, ctx.now, caller)


def disks_lost(server: Server, cause: str, ctx: Context, replaced: bool = False) -> ActionEvent:
    """An entry of its own in the history. The owner reads the cause, so it names no host."""
    return ActionEvent(
        server_id=server.id,
        request_id=request_id_for("disks", server.id, server.generation),
        started_at=ctx.now,
        action=Action.DISKS_REPLACED if replaced else Action.DISKS_DESTROYED,
        project_id=server.project_id,
        host=server.host,
        finished_at=ctx.now,
        failure=cause,
    )


def fault(message: str, detail: str, ctx: Context) -> Fault:
    if len(message) > MAX_FAULT_LENGTH:
        message, detail = message[: MAX_FAULT_LENGTH - 1] + "…", f"{message} {detail}"
    return Fault(message=message, detail=detail, at=ctx.now)


def result_event(server: Server, result: ServerResult, ctx: Context) -> ActionEvent:
    failure = None if result.done else result.message
    return server.task_event(ctx.now, failure, result.detail)


def wait(server: Server, ctx: Context) -> Transition:
    return Transition(server)


def timeout(server: Server, what: str, ctx: Context) -> tuple[str, str]:
    """A fault's message and detail."""
    waited = ctx.now - server.idle_since
    message = f"The {what} timed out: its host gave no result in {waited:.0f} seconds."
    return message, f"Host {server.host} passed [DEFAULT] instance_build_timeout."


def give_up(server: Server, message: str, detail: str, ctx: Context) -> Server:
    """In error, and holding nothing."""
    cause = fault(message, detail, ctx)
    return without_claim(server).end_task(ctx.now, state=State.ERROR, fault=cause)


def abandon(server: Server, message: str, detail: str, ctx: Context) -> Transition:
    """In error. Its claim stays until its host confirms that it has no guest."""
    cause = fault(message, detail, ctx)
    failed = server.begin_task(Task.ABANDONING, ctx.now, state=State.ERROR, fault=cause)
    return Transition(failed, (server.task_event(ctx.now, message, detail),))


def give_up_on_host(server: Server, message: str, ctx: Context, *more: ActionEvent) -> Transition:
    """It goes nowhere else: if its forced-down host is alive after all, it would run twice."""
    host = server.host
    assert host is not None
    failed = replace(
        give_up(server, message, f"Host {host}.", ctx), generation=server.generation + 1
    )
    line = server.task_event(ctx.now, message)
    return Transition(failed, (line, *more, ReleaseClaim(host), LeaveBehind(host)))


def retry_without(earlier: Retry | None, host: str, why: str, named: tuple[str, ...]) -> Retry:
    earlier = earlier or Retry(failed_hosts=(), named_hosts=(), last_failure="")
    failed = (*earlier.failed_hosts, host)
    return Retry(failed_hosts=failed, named_hosts=named or earlier.named_hosts, last_failure=why)


def check_not_early(server: Server, report: PowerReport) -> None:
    """The result is older news and would overwrite it. Refused, it is reported again."""
    if report.generation == server.generation:
        raise Conflict(f"The result of the last command for {server.id} is still due.")


def with_machine(server: Server, result: ServerResult) -> Server:
    """A server keeps the machine type that it was first built with."""
    if result.done and result.machine and server.machine is None:
        return replace(server, machine=result.machine)
    return server


def with_power(server: Server, power: Power | None, state: State | None = None) -> Server:
    """Its state follows its guest, from `state` if that is given.

    A missing guest is for the audit to report.
    """
    state = state or server.state
    if server.rescue and state in GUEST_STATES:
        state = State.RESCUED
    stays_saved = state is State.SAVED and power is Power.SUSPENDED
    if state in GUEST_STATES and power in STATE_BY_POWER and not stays_saved:
        state = STATE_BY_POWER[power]
    return replace(server, power=power, state=state)
