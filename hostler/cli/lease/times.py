"""Times as the API gives them, and as people read them. All are UTC."""

from datetime import UTC, datetime

DAY = 86_400


def seconds_of(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()


def spell_moment(seconds: float, now: float | None = None) -> str:
    """Without its date, if that is the date of `now`."""
    today = now is not None and seconds // DAY == now // DAY
    return datetime.fromtimestamp(seconds, UTC).strftime("%T" if today else "%F %T")
