"""Parsing by a grammar. lark loads at first use, since most processes never parse anything."""

from collections.abc import Callable, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lark import Lark

_LONGEST_QUOTE = 40


class ParseError(Exception):
    """`offset` counts characters from 0. `expected` holds the names of terminals."""

    def __init__(self, offset: int, expected: frozenset[str]) -> None:
        self.offset, self.expected = offset, expected


class Grammar:
    """LALR, with a builder called as each rule is reduced, so that no input makes it recurse."""

    def __init__(self, rules: str, builders: Mapping[str, Callable[[list[Any]], Any]]) -> None:
        self._rules, self._builders = rules, builders

    @cached_property
    def _parser(self) -> "Lark":
        from lark import Lark

        builders: Any = SimpleNamespace(**self._builders)
        return Lark(self._rules, parser="lalr", transformer=builders)

    def parse(self, text: str) -> Any:
        from lark import UnexpectedInput, UnexpectedToken

        try:
            return self._parser.parse(text)
        except UnexpectedInput as error:
            ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
            offset = len(text.rstrip()) if ended else error.pos_in_stream or 0
            # The error's own list is that of a merged LALR state, and may promise too much.
            stopped: Any = error.interactive_parser
            raise ParseError(offset, frozenset(stopped.accepts())) from None


def found_at(text: str, offset: int) -> str:
    rest = text[offset:].split(maxsplit=1)
    return quoted(rest[0]) if rest else "the end"


def quoted(text: str) -> str:
    """A user's text for a message: short, and with no control character."""
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")
