"""Times as the API gives them, and as people read them. All are UTC."""

from datetime import UTC, datetime

DAY = 86_400


def seconds_of(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()


def iso_of(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def spell_moment(seconds: float, now: float | None = None) -> str:
    """Without its date, if that is the date of `now`."""
    today = now is not None and seconds // DAY == now // DAY
    return datetime.fromtimestamp(seconds, UTC).strftime("%T" if today else "%F %T")


def spell_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"
