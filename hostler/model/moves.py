"""A server's move from one host to another."""

from enum import Enum, StrEnum, auto

from msgspec import Struct


class MoveKind(StrEnum):
    COLD = "migration"
    RESIZE = "resize"
    LIVE = "live-migration"
    EVACUATION = "evacuation"


class MoveStatus(StrEnum):
    """As the Compute API lists it."""

    ACCEPTED = "accepted"
    PREPARING = "preparing"
    RUNNING = "running"  # a live migration
    MIGRATING = "migrating"  # any other
    FINISHED = "finished"  # it awaits a confirm or a revert
    CONFIRMING = "confirming"
    REVERTING = "reverting"
    CONFIRMED = "confirmed"
    REVERTED = "reverted"
    COMPLETED = "completed"  # a live migration
    DONE = "done"  # an evacuation
    CANCELLED = "cancelled"
    ERROR = "error"


SUCCEEDED = frozenset({MoveStatus.CONFIRMED, MoveStatus.COMPLETED, MoveStatus.DONE})
_STORED_NAMES = {"group_move": "unit"}


class MoveRequest(Struct, frozen=True, kw_only=True, omit_defaults=True, rename=_STORED_NAMES):
    """What is asked of one move. None of it outlasts the move."""

    kind: MoveKind
    flavor_id: str | None = None  # of a resize
    auto_disk_config: bool | None = None  # a label that comes and goes with that flavor
    host: str | None = None  # there or nowhere
    preferred_host: str | None = None  # there if it still fits
    group_move: str | None = None  # an id, shared by an affinity group that moves as one
    plan_id: str | None = None
    auto_confirm: bool = False
    fresh_disk: bool = False  # an evacuation may lose its disks, even on shared storage
    shared_only: bool = False  # only to a host that sees its disks
    stay_off: bool = False  # an evacuated guest is not started

    @property
    def needs_its_disks(self) -> bool:
        """A plan's evacuation loses disks only where it says so."""
        by_a_plan = self.kind is MoveKind.EVACUATION and self.plan_id is not None
        return self.shared_only or (by_a_plan and not self.fresh_disk)


class Transfer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an agent is told of a move."""

    kind: MoveKind
    move_id: str  # the same in each of its commands
    source: str
    destination: str
    shared: bool = False  # both hosts see the same disks
    handoff: str | None = None  # what the destination's driver has to tell the source's
    seconds: float | None = None  # after which a live migration is given up
    abort: bool = False
    force: bool = False  # a live guest is paused to get it over, and must run wherever it ends

    @property
    def in_place(self) -> bool:
        return self.source == self.destination


class MoveStage(Enum):
    COLD = auto()
    CONFIRMING = auto()
    REVERTING = auto()
    LIVE = auto()
    EVACUATING = auto()


_BY_KIND = {MoveKind.LIVE: MoveStage.LIVE, MoveKind.EVACUATION: MoveStage.EVACUATING}
_BY_STATUS = {
    MoveStatus.CONFIRMING: MoveStage.CONFIRMING,
    MoveStatus.REVERTING: MoveStage.REVERTING,
}


def stage_of(kind: MoveKind, status: MoveStatus) -> MoveStage:
    return _BY_KIND.get(kind) or _BY_STATUS.get(status, MoveStage.COLD)
