"""Identifiers."""

import re
import uuid


def time_ordered_id(now: float, entropy: int) -> str:
    """A version 7 UUID. Ids sort by age, so new rows go to the end of every index."""
    milliseconds, fraction = divmod(int(now * 1000 * 4096), 4096)
    digits = f"{milliseconds:012x}7{fraction:03x}{(2 << 62) | entropy % (1 << 62):016x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def request_id_for(*cause: object) -> str:
    """For what no user asked for. Every conductor gives the same cause the same id."""
    return f"req-{uuid.uuid5(uuid.NAMESPACE_OID, ' '.join(map(str, cause)))}"


def time_of(id_: str) -> float | None:
    """When a time-ordered id was made, or None for any other text."""
    return int(id_[:8] + id_[9:13], 16) / 1000 if is_uuid(id_) and id_[14] == "7" else None


def is_uuid(text: str) -> bool:
    """Whether this is a UUID in the usual 8-4-4-4-12 form."""
    try:
        return str(uuid.UUID(text)) == text.lower()
    except ValueError:
        return False


def looks_like_project_id(text: str) -> bool:
    """Keystone makes each from a UUID or a SHA-256 digest."""
    return bool(re.fullmatch(r"[0-9a-f]{32}([0-9a-f]{32})?", text.replace("-", "")))
