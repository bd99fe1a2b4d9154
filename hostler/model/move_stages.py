"""What a move is doing, as far as a server's status tells."""

from enum import Enum, auto

from hostler.model.moves import MoveKind, MoveStatus


class Stage(Enum):
    COLD = auto()
    CONFIRMING = auto()
    REVERTING = auto()
    LIVE = auto()
    EVACUATING = auto()


_BY_KIND = {MoveKind.LIVE: Stage.LIVE, MoveKind.EVACUATION: Stage.EVACUATING}
_BY_STATUS = {MoveStatus.CONFIRMING: Stage.CONFIRMING, MoveStatus.REVERTING: Stage.REVERTING}


def stage_of(kind: MoveKind, status: MoveStatus) -> Stage:
    return _BY_KIND.get(kind) or _BY_STATUS.get(status, Stage.COLD)
