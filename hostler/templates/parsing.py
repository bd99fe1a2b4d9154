"""The grammar of templates, and reading values from one so that all that is left is warned of."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from hostler.model.errors import Invalid
from hostler.model.specs.values import MOST_AMOUNT
from hostler.model.text.syntax import Grammar, ParseError, found_at, quoted
from hostler.runtime.files import decode_text

MOST_BYTES = 256 * 1024
MOST_ATTRIBUTES = 1000  # those inside vectors included

_RULES = r"""
start: attribute*
attribute: NAME (value | vector)
vector: _OPEN (item (_COMMA item)*)? _CLOSE
item: NAME value -> attribute
value: _EQUALS (QUOTED | BARE) | _EMPTY

NAME: /[A-Za-z0-9_]{1,255}(?=[^\S\n]*=)/
_OPEN.3: /=\s*\[/
_EMPTY.2: /=(?=[^\S\n]*([\n#,\]]|\Z))/
_EQUALS: "="
_COMMA: ","
_CLOSE: "]"
QUOTED: /"(\\["]|[^"])*"/ | /\u201c[^\u201d]*\u201d/
BARE: /[^\s=#,\[\]"\u201c][^\s=#,\[\]]*/
%ignore /[\s\ufeff]+/
%ignore /#[^\n]*/
"""

T = TypeVar("T")

_WHY_NOT = {
    "RAW": "Hostler passes no raw text to a hypervisor",
    "HAIZEA/GROUP": "for several servers in one lease, use --count",
}


class Attribute(Struct, frozen=True):
    name: str  # in upper case
    value: "str | tuple[Attribute, ...]"
    # Of its value, or of its name if it has no single value.
    line: int
    column: int


Template = tuple[Attribute, ...]  # as written, repeats included


def _attribute(children: list[Any]) -> Attribute:
    name, value = children
    if value is None or isinstance(value, tuple):
        return Attribute(name.upper(), "" if value is None else value, name.line, name.column)
    text = value[1:-1].replace('\\"', '"') if value.type == "QUOTED" else str(value)
    return Attribute(name.upper(), text, value.line, value.column)


_GRAMMAR = Grammar(
    _RULES,
    {
        "start": tuple,
        "vector": tuple,
        "attribute": _attribute,
        "value": lambda children: children[0] if children else None,
    },
)


def parse(data: bytes) -> Template:
    """Raises `Invalid`."""
    if len(data) > MOST_BYTES:
        raise Invalid(f"A template may have at most {MOST_BYTES // 1024} KiB.")
    text = decode_text(data, lambda problem: Invalid(f"{problem}."))
    try:
        attributes: Template = _GRAMMAR.parse(text)
    except ParseError as error:
        before = text[: error.offset].split("\n")
        where = f"line {len(before)}, column {len(before[-1]) + 1}"
        raise Invalid(f"{where}: {_problem(text, error)}.") from None
    inner = sum(len(one.value) for one in attributes if isinstance(one.value, tuple))
    if len(attributes) + inner > MOST_ATTRIBUTES:
        raise Invalid(f"A template may have at most {MOST_ATTRIBUTES:,} attributes.")
    return attributes


def _problem(text: str, error: ParseError) -> str:
    expected, found = error.expected, found_at(text, error.offset)
    if "BARE" in expected:
        if text.startswith(('"', "\u201c"), error.offset):
            return "this quote is never closed"
        if text.startswith("[", error.offset):
            return "a vector cannot hold another"
        return f"expected a value, not {found}"
    if "_COMMA" in expected:
        return f"expected a comma or ], not {found}"
    if "$END" in expected:
        return f"expected NAME = value, not {found} (quote a value that has blanks or =#,[])"
    if "_CLOSE" in expected:
        return f"expected KEY = value or ], not {found}"
    return f"expected KEY = value after the comma, not {found}"


class Section:
    """The whole template, or one of its vectors."""

    def __init__(self, attributes: tuple[Attribute, ...], name: str = "", line: int = 0) -> None:
        self._attributes, self.name, self.line = attributes, name, line
        self._taken: dict[int, Section | None] = {}  # by position
        self._notes: list[tuple[int, str]] = []
        self._dropped = False

    def text(self, *names: str) -> str | None:
        return self.read(str, *names)

    def whole(self, name: str) -> int | None:
        return self.read(_whole, name)

    def read(self, reader: Callable[[str], T], *names: str) -> T | None:
        """The first value of the first of these names that has one. A blank value is none."""
        for name in names:
            for position, one in self._named(name):
                where = f"line {one.line}, column {one.column}: {self._path(name)}"
                if not isinstance(one.value, str):
                    raise Invalid(f"{where} takes one value, not a vector.")
                self._taken[position] = None
                if text := one.value.strip():
                    try:
                        return reader(text)
                    except Invalid as error:
                        raise Invalid(f"{where}: {error}") from None
        return None

    def vectors(self, name: str) -> Iterator["Section"]:
        """Each counts as taken once it has been yielded."""
        for position, one in self._named(name):
            if isinstance(one.value, tuple):
                vector = self._taken[position] = Section(one.value, name, one.line)
                yield vector
            elif one.value.strip():
                raise Invalid(
                    f"line {one.line}, column {one.column}: {name} takes a vector, "
                    f"as in {name} = [ KEY = value ]."
                )

    def vector(self, name: str) -> "Section":
        return next(self.vectors(name), Section((), name))

    def peek(self, name: str) -> str:
        """A value that is only looked at, and so is still warned of."""
        return next((one.value for _, one in self._named(name) if isinstance(one.value, str)), "")

    def warn(self, words: str, about: str | None = None) -> None:
        """`about` names one of its attributes, for the line."""
        lines = (one.line for one in self._attributes if one.name == about)
        self._notes.append((next(lines, self.line), words))

    def drop(self, why: str) -> None:
        """Nothing of this vector is applied."""
        self._dropped = True
        self.warn(f"{self.name} is not applied: {why}.")

    def warnings(self) -> list[str]:
        notes = sorted(self._all_notes(), key=lambda note: note[0])
        return [f"line {line}: {words}" if line else words for line, words in notes]

    def _all_notes(self) -> Iterator[tuple[int, str]]:
        yield from self._notes
        if self._dropped:
            return
        used = {self._attributes[position].name for position in self._taken}
        for position, one in enumerate(self._attributes):
            if position not in self._taken:
                path = self._path(one.name)
                why = "only the first counts" if one.name in used else _WHY_NOT.get(path)
                yield one.line, f"{path} is not applied{f': {why}' if why else ''}."
            elif vector := self._taken[position]:
                yield from vector._all_notes()

    def _named(self, name: str) -> Iterator[tuple[int, Attribute]]:
        return ((at, one) for at, one in enumerate(self._attributes) if one.name == name)

    def _path(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


def _whole(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,10}", text) and 1 <= int(text) <= MOST_AMOUNT):
        raise Invalid(f"expected a whole number from 1 to {MOST_AMOUNT:,}, not {quoted(text)}.")
    return int(text)
