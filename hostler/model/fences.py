"""Where automatic recovery stands with a host that has fallen silent."""

from enum import StrEnum

from msgspec import Struct

FRESH_DISK_KEY = "hostler:recover"
FRESH_DISK_VALUE = "fresh-disk"


class FenceState(StrEnum):
    WAITING = "waiting"
    WITHHELD = "withheld"
    FENCING = "fencing"  # a conductor is running the command
    FAILED = "failed"
    FENCED = "fenced"  # the command has succeeded, and the evacuation is yet to be planned
    EVACUATED = "evacuated"  # or is being, by its plan


class Fence(Struct, frozen=True, kw_only=True):
    host: str
    state: FenceState = FenceState.WAITING
    next_at: float  # when to run the command; or when to stop waiting for its conductor
    attempts: int = 0
    fenced_at: float | None = None
    note: str = ""  # why it is withheld, or how the command failed


class Standing(Struct, frozen=True):
    """As much of a host as recovery needs."""

    heard: bool
    cut_off: bool
    forced_down: bool
    disabled: bool
