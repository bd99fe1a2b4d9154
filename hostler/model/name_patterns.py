"""Patterns for names: the small part of regular expressions that cannot run away."""

import re
from enum import Enum

from hostler.model.errors import Invalid

MOST_RUNS = 4


class Wildcard(Enum):
    ONE = "."
    RUN = ".*"


Pattern = tuple[str | Wildcard, ...]  # covers the whole name

_PIECE = re.compile(r"\\.|\.\*|.", re.DOTALL)


def parse(text: str) -> Pattern:
    """Only `^`, `$`, `.`, `.*` and a backslash are special. Unanchored, it matches any part."""
    pieces = _PIECE.findall(text)
    if pieces.count(".*") > MOST_RUNS:
        raise Invalid(f"A name pattern may have .* at most {MOST_RUNS} times.")
    pieces = pieces[1:] if pieces[:1] == ["^"] else [".*", *pieces]
    pieces = pieces[:-1] if pieces[-1:] == ["$"] else [*pieces, ".*"]
    return tuple(Wildcard(piece) if piece in (".", ".*") else piece[-1] for piece in pieces)
