"""The grammar of templates."""

from typing import Any

from msgspec import Struct

from hostler.model.errors import Invalid
from hostler.model.syntax import Grammar, Misspelt, found_at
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


class Attribute(Struct, frozen=True):
    name: str  # in upper case
    value: "str | tuple[Attribute, ...]"
    # Of its value, or of its name if it has no single value.
    line: int
    column: int


class Template(Struct, frozen=True):
    attributes: tuple[Attribute, ...]  # as written, repeats included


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
        attributes: tuple[Attribute, ...] = _GRAMMAR.parse(text)
    except Misspelt as error:
        before = text[: error.offset].split("\n")
        where = f"line {len(before)}, column {len(before[-1]) + 1}"
        raise Invalid(f"{where}: {_problem(text, error)}.") from None
    inner = sum(len(one.value) for one in attributes if isinstance(one.value, tuple))
    if len(attributes) + inner > MOST_ATTRIBUTES:
        raise Invalid(f"A template may have at most {MOST_ATTRIBUTES:,} attributes.")
    return Template(attributes)


def _problem(text: str, error: Misspelt) -> str:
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
