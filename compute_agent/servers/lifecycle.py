"""What a command calls for, given the journal's record and the hypervisor's guest."""

from enum import Enum, auto

from compute_agent.drivers import Guest
from hostler.model.guests import Operation, ServerCommand, ServerResult
from hostler.model.moves import MoveKind


class Action(Enum):
    IGNORE = auto()  # a newer command has been here
    REPEAT = auto()  # send the recorded outcome again
    CONFIRM = auto()  # the hypervisor did it, and the record was lost
    BUILD = auto()
    REBUILD = auto()
    DESTROY = auto()
    CHANGE_POWER = auto()
    REPORT_MISSING = auto()
    MOVE = auto()  # take a step of a move


class Age(Enum):
    NEW = auto()
    APPLIED = auto()  # the guest carries its generation
    RECORDED = auto()
    OLD = auto()


# Each row gives the action with no guest, and with one.
_BUILD = {
    Age.NEW: (Action.BUILD, Action.BUILD),
    Age.APPLIED: (Action.BUILD, Action.CONFIRM),
    Age.RECORDED: (Action.REPEAT, Action.REPEAT),
    Age.OLD: (Action.IGNORE, Action.IGNORE),
}
_REBUILD = {
    Age.NEW: (Action.REBUILD, Action.REBUILD),
    Age.APPLIED: (Action.REBUILD, Action.CONFIRM),
    Age.RECORDED: (Action.REPEAT, Action.REPEAT),
    Age.OLD: (Action.IGNORE, Action.IGNORE),
}
_DESTROY = {
    Age.NEW: (Action.DESTROY, Action.DESTROY),
    Age.APPLIED: (Action.DESTROY, Action.DESTROY),
    # The guest came back, and the record must not say that it is gone.
    Age.RECORDED: (Action.REPEAT, Action.DESTROY),
    Age.OLD: (Action.IGNORE, Action.IGNORE),
}
_POWER = {
    Age.NEW: (Action.REPORT_MISSING, Action.CHANGE_POWER),
    Age.APPLIED: (Action.REPORT_MISSING, Action.CONFIRM),
    Age.RECORDED: (Action.REPEAT, Action.REPEAT),
    Age.OLD: (Action.IGNORE, Action.IGNORE),
}
# With no guest, only the driver can tell whether it has left, has yet to come, or is missing.
_MOVE = {
    Age.NEW: (Action.MOVE, Action.MOVE),
    Age.APPLIED: (Action.MOVE, Action.CONFIRM),
    Age.RECORDED: (Action.REPEAT, Action.REPEAT),
    Age.OLD: (Action.IGNORE, Action.IGNORE),
}
_COMMIT = _MOVE | {Age.NEW: (Action.REPORT_MISSING, Action.MOVE)}
_TABLE = {
    Operation.SPAWN: _BUILD,
    Operation.REBUILD: _REBUILD,
    Operation.DESTROY: _DESTROY,
    Operation.START: _POWER,
    Operation.STOP: _POWER,
    Operation.REBOOT: _POWER,
    Operation.HARD_REBOOT: _POWER,
    Operation.SUSPEND: _POWER,
    Operation.WAKE: _POWER,
    Operation.PREPARE: _MOVE | {Age.APPLIED: (Action.MOVE, Action.MOVE)},  # only it has the handoff
    Operation.SEND: _MOVE,
    Operation.ARRIVE: _MOVE,
    Operation.RESTORE: _MOVE,
    Operation.COMMIT: _COMMIT,
    Operation.DISCARD: _DESTROY,
}


def decide(record: ServerResult | None, guest: Guest | None, command: ServerCommand) -> Action:
    age = _age(record, guest, command.generation)
    if age is Age.RECORDED and record and record.power is not None:
        # Even a failed destroy. Conductors may have taken the failure, and await no second answer.
        return Action.REPEAT
    action = _TABLE[command.operation][age][guest is not None]
    if action is Action.CONFIRM and _sends_live(command):
        return Action.MOVE  # a guest that is still here has not been sent, whatever it carries
    return action


def _sends_live(command: ServerCommand) -> bool:
    transfer = command.transfer
    return (
        command.operation is Operation.SEND
        and transfer is not None
        and transfer.kind is MoveKind.LIVE
    )


def finished_generation(record: ServerResult | None, guest: Guest | None) -> int:
    """That of the last command finished here, or 0 if the journal does not know it."""
    if record is None or (guest is not None and guest.generation > record.generation):
        return 0
    return record.generation


def _age(record: ServerResult | None, guest: Guest | None, generation: int) -> Age:
    recorded = record.generation if record else -1
    applied = guest.generation if guest and guest.generation else -1
    if generation < max(recorded, applied):
        return Age.OLD
    if generation == recorded:
        return Age.RECORDED
    return Age.APPLIED if generation == applied else Age.NEW
