"""Users' text in messages."""

import difflib
import sys
from collections.abc import Iterable

from hostler.model.errors import ConfigErrors


def one_line(text: str) -> str:
    """Spell out line breaks and other control characters, as Python would.

    The text can then neither forge a log line nor steer a terminal.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_error(program: str, error: Exception) -> None:
    """One line on standard error for each problem."""
    for problem in error.problems if isinstance(error, ConfigErrors) else [str(error)]:
        print(f"{program}: {one_line(problem)}", file=sys.stderr, flush=True)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The end of an error message, which offers the nearest right name if one is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(wrong.lower()[:100], by_lower_case, n=1)
    return f"; did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
