"""Carries out one host's commands."""

import logging

from msgspec.structs import replace

from compute_agent import metrics
from compute_agent.drivers import CallTimedOut, Driver, Guest, MayHaveLeft
from compute_agent.hosts.context import Context
from compute_agent.servers import late_check, moves
from compute_agent.servers.late_check import Refusal
from compute_agent.servers.lifecycle import Action, decide
from compute_agent.tasks.locks import Locks, Turn
from compute_agent.tasks.steps import Do, Slots, Steps
from hostler.model.errors import Invalid
from hostler.model.guests import Operation, Power, ResultStatus, ServerCommand, ServerResult
from hostler.model.server_groups import GroupCheck

LOG = logging.getLogger(__name__)

MAX_DETAIL = 2000


class Commands:
    def __init__(self, context: Context, driver: Driver, turns: Locks) -> None:
        self._context, self._driver, self._turns = context, driver, turns
        self._builds = Slots(context.settings.max_concurrent_builds)

    def perform(self, turn: Turn, command: ServerCommand) -> Steps[ServerResult | None]:
        """The durable outcome, if there is one to send. Raises if no true one can be given."""
        yield from self._turns.act(turn)
        records = self._context.records
        record = records.get(command.host, command.server_id)
        guest: Guest | None = yield Do(self._driver.guest, command.server_id)
        match decide(record, guest, command):
            case Action.IGNORE:
                # As a rule it is a late copy. If not, conductors must hear of the newer one.
                if record:
                    self._context.remember(record)
                return None
            case Action.REPEAT:
                return record
            case Action.CONFIRM:
                outcome = _outcome(command, ResultStatus.DONE, guest)
            case Action.REPORT_MISSING:
                outcome = _outcome(
                    command, ResultStatus.FAILED, None, "The server's guest is missing."
                )
            case Action.BUILD:
                outcome = yield from self._build(turn, command, guest)
            case Action.REBUILD:
                outcome = yield from self._rebuild(turn, command)
            case Action.DESTROY:
                outcome = yield from self._destroy(command)
            case Action.CHANGE_POWER:
                outcome = yield from self._change_power(command)
            case Action.MOVE if moves.is_like_a_build(command):
                outcome = yield from self._build(turn, command, guest)
            case Action.MOVE:
                outcome = yield from self._move(turn, command, guest)
        yield Do(records.put, outcome)
        _log(command, outcome)
        metrics.COMMANDS.labels(command.operation, outcome.status).inc()
        return outcome

    def _build(
        self, turn: Turn, command: ServerCommand, guest: Guest | None
    ) -> Steps[ServerResult]:
        self._turns.stand_aside(turn)
        self._turns.check(turn)
        answer = None
        if command.in_hard_group and self._context.settings.check_groups:
            answer = yield from late_check.ask(
                self._context, command, lambda: self._turns.check(turn)
            )
        if refusal := (yield from self._judge(command, answer)):
            yield from self._turns.act(turn)
            return (yield from self._decline(command, refusal))

        waited = yield from self._builds.take()
        try:
            yield from self._turns.act(turn)
            if waited:
                guest = yield Do(self._driver.guest, command.server_id)
                if refusal := (yield from self._judge(command, answer)):
                    return (yield from self._decline(command, refusal))
            if command.operation is not Operation.SPAWN:
                return (yield from self._move(turn, command, guest))
            return (yield from self._spawn(command, is_new=guest is None))
        finally:
            self._builds.give_back()

    def _rebuild(self, turn: Turn, command: ServerCommand) -> Steps[ServerResult]:
        """A failure removes nothing: the old disks may be whole."""
        if command.guest is None:
            return (yield from self._conclude(command, Invalid("The command describes no guest.")))
        self._turns.stand_aside(turn)
        yield from self._builds.take()
        try:
            yield from self._turns.act(turn)
            target = (command.server_id, command.generation)
            step = Do(self._driver.rebuild, *target, command.guest, not command.stay_off)
            return (yield from self._conclude(command, (yield from _attempt(step))))
        finally:
            self._builds.give_back()

    def _judge(
        self, command: ServerCommand, answer: GroupCheck | Refusal | None
    ) -> Steps[Refusal | None]:
        if not isinstance(answer, GroupCheck):
            return answer
        return late_check.judge(command, answer, (yield Do(self._driver.guests)))

    def _decline(self, command: ServerCommand, refusal: Refusal) -> Steps[ServerResult]:
        guest = yield Do(self._driver.guest, command.server_id)
        return _outcome(
            command,
            ResultStatus.DECLINED,
            guest,
            refusal.message,
            refusal.detail,
            refusal.named_hosts,
        )

    def _spawn(self, command: ServerCommand, is_new: bool) -> Steps[ServerResult]:
        if command.guest is None:
            return (yield from self._conclude(command, Invalid("The command describes no guest.")))
        error = yield from _attempt(
            Do(self._driver.spawn, command.server_id, command.generation, command.guest)
        )
        # A guest that was here before this build is not the build's to remove.
        if error and is_new:
            yield from self._remove(command)
        return (yield from self._conclude(command, error))

    def _move(self, turn: Turn, command: ServerCommand, guest: Guest | None) -> Steps[ServerResult]:
        """A failure removes nothing. Only conductors know which copy counts."""
        try:
            handoff = yield moves.call_for(self._driver, command, guest, turn.aborted)
        except CallTimedOut:
            raise
        except Exception as error:
            LOG.debug("A step of a move failed", exc_info=True)
            return (yield from self._conclude(command, error))
        return replace((yield from self._conclude(command, None)), handoff=handoff)

    def _destroy(self, command: ServerCommand) -> Steps[ServerResult]:
        return (yield from self._conclude(command, (yield from self._remove(command))))

    def _remove(self, command: ServerCommand) -> Steps[Exception | None]:
        driver, server_id = self._driver, command.server_id
        remove = driver.discard if command.operation is Operation.DISCARD else driver.destroy
        error = yield from _attempt(Do(remove, server_id))
        if error and not command.transfer and (yield Do(driver.guest, server_id)) is None:
            # Parts of it may be left, and outside a move no power would release the claim.
            raise error
        return error

    def _change_power(self, command: ServerCommand) -> Steps[ServerResult]:
        driver, target = self._driver, (command.server_id, command.generation)
        if command.operation is Operation.START:
            step = Do(driver.start, *target)
        elif command.operation is Operation.STOP:
            step = Do(driver.stop, *target)
        elif command.operation is Operation.SUSPEND:
            step = Do(driver.suspend, *target)
        elif command.operation is Operation.WAKE:
            step = Do(driver.wake, *target)
        else:
            step = Do(driver.reboot, *target, command.operation is Operation.HARD_REBOOT)
        return (yield from self._conclude(command, (yield from _attempt(step))))

    def _conclude(self, command: ServerCommand, error: Exception | None) -> Steps[ServerResult]:
        """The power is always what the hypervisor shows, never what the command should give."""
        guest = yield Do(self._driver.guest, command.server_id)
        if error:
            detail = f"{type(error).__name__}: {error}"
        elif (guest is not None) != moves.leaves_a_guest(command):
            detail = "The guest is still there." if guest else "The guest vanished at once."
        else:
            return _outcome(command, ResultStatus.DONE, guest)
        message = f"The hypervisor could not {command.operation} the server's guest."
        if command.operation in moves.VERBS:
            message = moves.failure_of(command.operation)
        unsure = isinstance(error, MayHaveLeft) and guest and guest.power is not Power.RUNNING
        return _outcome(
            command, ResultStatus.UNSURE if unsure else ResultStatus.FAILED, guest, message, detail
        )


def _attempt(step: Do) -> Steps[Exception | None]:
    try:
        yield step
    except CallTimedOut:  # it may yet succeed, so no outcome would be true
        raise
    except Exception as error:
        LOG.debug("The driver failed", exc_info=True)
        return error
    return None


def _outcome(
    command: ServerCommand,
    result: ResultStatus,
    guest: Guest | None,
    message: str = "",
    detail: str = "",
    named_hosts: tuple[str, ...] = (),
) -> ServerResult:
    return ServerResult(
        host=command.host,
        server_id=command.server_id,
        generation=command.generation,
        status=result,
        power=guest.power if guest else None,
        message=message,
        # A foreign error may quote a file name that is not UTF-8, which JSON cannot hold.
        detail=detail and detail[:MAX_DETAIL].encode(errors="replace").decode(),
        named_hosts=named_hosts,
        request_id=command.request_id,
        machine=guest.machine if guest else None,
        of_move=command.operation in moves.VERBS,
        signature=command.signature,
    )


def describe(command: ServerCommand) -> str:
    return (
        f"[{command.request_id}] {command.operation} {command.server_id} "
        f"(generation {command.generation}) on {command.host}"
    )


def _log(command: ServerCommand, outcome: ServerResult) -> None:
    if outcome.status is ResultStatus.DONE:
        LOG.info("%s: done", describe(command))
    else:
        LOG.warning(
            "%s: %s: %s %s", describe(command), outcome.status, outcome.message, outcome.detail
        )
