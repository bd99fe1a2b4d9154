"""The call to a driver that each step of a move comes to."""

from collections.abc import Callable

from compute_agent.drivers import Driver, Guest
from compute_agent.tasks.steps import Do
from hostler.model.errors import Conflict, Invalid
from hostler.model.guests import Operation, ServerCommand
from hostler.model.moves import MoveKind

_FAILURES = {
    Operation.PREPARE: "The destination could not get ready for the server's guest.",
    Operation.SEND: "The hypervisor could not send the server's guest.",
    Operation.ARRIVE: "The destination could not take the server's guest over.",
    Operation.RESTORE: "The hypervisor could not take the server's guest back.",
    Operation.COMMIT: "The hypervisor could not drop what it kept for a revert.",
    Operation.DISCARD: "The hypervisor could not remove its copy of the server's guest.",
}
VERBS = frozenset(_FAILURES)


def failure_of(operation: Operation) -> str:
    return _FAILURES[operation]


def is_like_a_build(command: ServerCommand) -> bool:
    """These may fetch an image and make disks."""
    evacuates = command.transfer is not None and command.transfer.kind is MoveKind.EVACUATION
    return command.operation is Operation.PREPARE or (
        command.operation is Operation.ARRIVE and evacuates
    )


def call_for(
    driver: Driver, command: ServerCommand, guest: Guest | None, aborted: Callable[[], bool]
) -> Do:
    """Raises if the step must not be tried."""
    server_id, generation = command.server_id, command.generation
    if command.operation is Operation.COMMIT:
        return Do(driver.commit, server_id, generation)
    if (transfer := command.transfer) is None:
        raise Invalid("The command describes no move.")
    if command.operation is Operation.SEND:
        return Do(driver.send, server_id, generation, transfer, aborted)
    if (spec := command.guest) is None:
        raise Invalid("The command describes no guest.")
    if command.operation is Operation.PREPARE:
        if guest and transfer.source != transfer.destination:
            # Kept, a stale copy could pass for the one that is sent. Nor may it be removed: if
            # this command is a late repeat, it is the one that was sent.
            raise Conflict("The host has a copy of the guest already.")
        return Do(driver.prepare, server_id, spec, transfer)
    take = driver.arrive if command.operation is Operation.ARRIVE else driver.restore
    return Do(take, server_id, generation, spec, transfer, not command.stay_off)


def leaves_a_guest(command: ServerCommand) -> bool:
    """Whether the host shows a guest once the command has ended well."""
    transfer = command.transfer
    if transfer and command.operation is Operation.PREPARE:
        return transfer.source == transfer.destination
    if transfer and command.operation is Operation.SEND:
        return transfer.kind is not MoveKind.LIVE
    return command.operation not in (Operation.DESTROY, Operation.DISCARD)
