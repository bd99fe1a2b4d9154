"""What a repair says that it did, or did not do. The actions are public, and never change."""

from enum import StrEnum

from msgspec import Struct

from hostler.model.errors import Conflict


class Mend(StrEnum):
    RECOUNT_HOST = "recount-host"
    RELABEL_HOST = "relabel-host"
    RECOUNT_QUOTA = "recount-quota"
    RELEASE = "release"
    MARK_DELETED = "mark-deleted"
    END_BUILD = "end-build"
    ADOPT_GUEST = "adopt-guest"
    ADOPT_SERVER = "adopt-server"
    RECORD_REBUILD = "record-rebuild"
    RECORD_RESIZE = "record-resize"
    END_MOVE = "end-move"
    RECLAIM_ADDRESSES = "reclaim-addresses"
    SETTLE_LEASE = "settle-lease"
    DROP_LEFTOVER = "drop-leftover"
    MARK_EVACUATED = "mark-evacuated"
    END_HOLD = "end-hold"


class Done(Struct, frozen=True):
    action: Mend
    message: str
    servers: list[str] = []
    hosts: list[str] = []


class Unsafe(Conflict):
    """Undoes the step. The message says why, and what the operator can do."""
