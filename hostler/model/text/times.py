"""Times and durations as messages give them."""

import time


def iso_time(seconds: float) -> str:
    """2030-01-31T12:00:00Z"""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def spell_duration(seconds: float) -> str:
    """HH:MM:SS, as a lease's `duration` takes it."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"
