"""Users' regular expressions. RE2 matches them, in time that is linear in the text."""

import re
from collections.abc import Callable
from enum import Enum

from hostler.model.errors import Invalid

_MOST_MEMORY = 256 * 1024  # for one compiled pattern
_MOST_INSTRUCTIONS = 3000  # a match may cost this much for each character
_OPERATOR = re.compile(r"[\\^$*+?()\[\]{}|]")
_PLAIN = re.compile(r"(\^?)((?:\.\*|[^\\^$*+?()\[\]{}|]|\\[!-/:-@\[-`{-~])*)(\$?)")
_PIECE = re.compile(r"\\.|\.\*|.", re.DOTALL)
_MOST_RUNS = 4  # a database may backtrack over each


class Wildcard(Enum):
    ONE = "."
    RUN = ".*"


class BadPattern(Invalid):
    """The message is the cause alone."""


def matcher(pattern: str, ignore_case: bool = False) -> Callable[[str], bool]:
    """Unanchored, the pattern matches any part of a text."""
    import re2  # only a conductor that is asked to search needs it

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MOST_MEMORY, False, True
    options.case_sensitive = not ignore_case
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0]
        raise BadPattern(
            cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        ) from None
    if compiled.programsize > _MOST_INSTRUCTIONS:
        raise BadPattern("pattern too large")
    return lambda text: compiled.search(text.encode()) is not None


def has_operators(text: str) -> bool:
    """A dot does not count, since so many names have one."""
    return _OPERATOR.search(text) is not None


def outline(pattern: str) -> list[str | Wildcard] | None:
    """What a whole text must look like, if the pattern is simple enough for a database."""
    if not (plain := _PLAIN.fullmatch(pattern)):
        return None
    start, middle, end = plain.groups()
    pieces = _PIECE.findall(middle)
    if pieces.count(".*") > _MOST_RUNS:
        return None
    pieces = [*([] if start else [".*"]), *pieces, *([] if end else [".*"])]
    return [Wildcard(piece) if piece in (".", ".*") else piece[-1] for piece in pieces]
