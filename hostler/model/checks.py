"""What `hostler check` finds."""

from enum import StrEnum

from msgspec import Struct


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class Finding(Struct, frozen=True):
    service: str
    check: str
    status: Status
    message: str
    fix: str | None = None
