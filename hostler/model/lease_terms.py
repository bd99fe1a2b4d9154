"""Reading a lease's terms from text, in any letter case and with stray spaces.

Hints, request bodies and templates share them, so a message names the term and no path.
"""

import re
from datetime import UTC, datetime

from hostler.model.errors import Invalid
from hostler.model.leases import Kind

_DAY = 86_400
LONGEST_DAYS = 36_500  # of a duration, and of the wait for a reservation
MOST_CHARACTERS = 64

_CLOCK = re.compile(r"([0-9]+) ?: ?([0-5]?[0-9]) ?: ?([0-5]?[0-9](?:\.[0-9]+)?)")
_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_DATE_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ t][0-9]{2}:.*")
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def read_start(text: str, now: float) -> tuple[Kind, float | None]:
    """The kind of lease that a start asks for, and a reservation's time, which may be past."""
    word = _tidy(text)
    if word == "now":
        return Kind.IMMEDIATE, None
    if word in ("best_effort", "best-effort"):
        return Kind.BEST_EFFORT, None
    if word.startswith("+") and (delay := _clock_seconds(word[1:].lstrip())) is not None:
        start = now + delay
    elif (moment := _moment(word)) is not None:
        start = moment
    else:
        raise Invalid(
            "start must be now, best_effort, +HH:MM:SS, or a date and time "
            "such as 2030-01-31 18:00:00."
        )
    if start > now + LONGEST_DAYS * _DAY:
        raise Invalid(f"start must be at most {LONGEST_DAYS:,} days away.")
    return Kind.RESERVATION, start


def read_duration(text: str) -> float | None:
    """In seconds, or None if there is no end."""
    word = _tidy(text)
    if word == "unlimited":
        return None
    seconds = float(word) if _SECONDS.fullmatch(word) else _clock_seconds(word)
    if seconds is None:
        raise Invalid("duration must be HH:MM:SS, a number of seconds, or unlimited.")
    if not 1 <= seconds <= LONGEST_DAYS * _DAY:
        raise Invalid(f"duration must be from 1 second to {LONGEST_DAYS:,} days, or unlimited.")
    return seconds


def read_yes_no(text: str) -> bool:
    answer = _ANSWERS.get(_tidy(text))
    if answer is None:
        raise Invalid("preemptible must be yes or no.")
    return answer


def _tidy(text: str) -> str:
    word = " ".join(text.lower().split())
    return word if len(word) <= MOST_CHARACTERS else ""


def _clock_seconds(word: str) -> float | None:
    found = _CLOCK.fullmatch(word)
    return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3]) if found else None


def _moment(word: str) -> float | None:
    if not _DATE_AND_TIME.fullmatch(word):
        return None
    try:
        moment = datetime.fromisoformat(word.upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
