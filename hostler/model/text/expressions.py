"""Requirements and ranks: OpenNebula's expressions over a host's attributes.

They are parsed into trees of plain values, which the scheduler walks. Nothing is executed.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache
from typing import Any

from msgspec import Struct

from hostler.model.errors import Invalid
from hostler.model.text.syntax import Grammar, ParseError, found_at, quoted


class Figure(StrEnum):
    """CPU is in hundredths, memory in KiB and disk in MiB."""

    RUNNING_VMS = "RUNNING_VMS"
    MAX_CPU = "MAX_CPU"
    FREE_CPU = "FREE_CPU"
    USED_CPU = "USED_CPU"
    MAX_MEM = "MAX_MEM"
    FREE_MEM = "FREE_MEM"
    USED_MEM = "USED_MEM"
    MAX_DISK = "MAX_DISK"
    FREE_DISK = "FREE_DISK"
    USED_DISK = "USED_DISK"


class Text(StrEnum):
    NAME = "NAME"
    HYPERVISOR = "HYPERVISOR"
    ARCH = "ARCH"
    KVM_CPU_MODEL = "KVM_CPU_MODEL"
    KVM_CPU_FEATURES = "KVM_CPU_FEATURES"
    AVAILABILITY_ZONE = "AVAILABILITY_ZONE"
    RACK = "RACK"
    TRAITS = "TRAITS"


class Label(str):
    """Any other name: a key of the metadata of a host's aggregates, in upper case."""


Attribute = Figure | Text | Label

_OTHER_NAMES: dict[Attribute, tuple[str, ...]] = {
    Figure.MAX_CPU: ("TOTAL_CPU", "TOTALCPU"),
    Figure.FREE_CPU: ("FREECPU",),
    Figure.USED_CPU: ("USEDCPU", "CPU_USAGE"),
    Figure.MAX_MEM: ("TOTAL_MEM", "TOTAL_MEMORY", "TOTALMEMORY"),
    Figure.FREE_MEM: ("FREE_MEMORY", "FREEMEMORY"),
    Figure.USED_MEM: ("USED_MEMORY", "USEDMEMORY", "MEM_USAGE"),
    Figure.USED_DISK: ("DISK_USAGE",),
    Text.NAME: ("HOSTNAME",),
    Text.HYPERVISOR: ("VM_MAD",),
    Text.KVM_CPU_MODEL: ("MODELNAME",),
}
_BY_NAME: dict[str, Attribute] = {
    name: one for one in (*Figure, *Text) for name in (one, *_OTHER_NAMES.get(one, ()))
}


def attribute_named(name: str) -> Attribute:
    return _BY_NAME.get(name.upper()) or Label(name.upper())


_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})")


class Comparison(Struct, frozen=True):
    attribute: Attribute
    operator: str  # = != < > @>
    value: float | str  # text is a shell pattern


class Operation(Struct, frozen=True):
    operator: str  # & | ! in requirements, and + - * / in a rank
    operands: tuple["Node", ...]


Node = Operation | Comparison | Attribute | float


def nodes_in(tree: Node | None) -> Iterator[Node]:
    """From left to right. It does not recurse, so it can measure a tree of any depth."""
    waiting = [] if tree is None else [tree]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, Operation):
            waiting += reversed(node.operands)


def attributes_in(tree: Node | None) -> list[Attribute]:
    leaves = (node.attribute if isinstance(node, Comparison) else node for node in nodes_in(tree))
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, str)))


def number_in(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text.strip()) else None


MOST_CHARACTERS = 4096
MOST_NODES = 200  # which also bounds how deep the scheduler recurses

_SHARED = r"""
attribute: NAME | QUOTED
NAME: /[A-Za-z_][A-Za-z0-9_]*/
QUOTED: /"[^"]*"/
%ignore /\s+/
"""
# As in OpenNebula, & does not bind more tightly than |.
_REQUIREMENTS = r"""
?start: operand | start JOIN operand -> binary
?operand: NOT operand -> unary
        | "(" start ")"
        | attribute RELATION (QUOTED | BARE) -> comparison
JOIN: "&" | "|"
NOT: "!"
RELATION: "=" | "!=" | "<" | ">" | "@>"
BARE: /[^\s"'=!<>@&|()]+/
"""
_RANK = r"""
?start: product | start (PLUS | MINUS) product -> binary
?product: operand | product SCALE operand -> binary
?operand: MINUS operand -> unary
        | "(" start ")"
        | NUMBER -> number
        | attribute
PLUS: "+"
MINUS: "-"
SCALE: "*" | "/"
NUMBER: /[0-9]+(\.[0-9]*)?|\.[0-9]+/
"""
# The first of these that may come next gives the words.
_EXPECTED = {
    "NUMBER": "an attribute, a number, - or (",
    "NOT": "an attribute, ! or (",
    "RELATION": "=, !=, <, > or @>",
    "BARE": "a number or a string (there is no <=, >= or ==)",
    "JOIN": "& or |",
    "PLUS": "+, -, * or /",
}
_PATH = re.compile(r"/{0,2}(?:[\w.:-]+/)*([\w.:-]+)")


class _SemanticError(Exception):
    """Well formed, but with no meaning. Its arguments are the token and the problem."""


def _attribute(children: list[Any]) -> Node:
    (token,) = children
    if not (path := _PATH.fullmatch(token.strip('"').strip())):
        raise _SemanticError(token, "expected an attribute's name, or a plain path to one")
    return attribute_named(path[1])


def _comparison(children: list[Any]) -> Node:
    attribute, relation, token = children
    text, ordered = token.strip('"'), relation in ("<", ">")
    # Quotes make a number a pattern only where there is text to match it with.
    numeric = ordered or isinstance(attribute, Figure)
    number = number_in(text) if numeric or token.type == "BARE" else None
    if number is None and numeric:
        raise _SemanticError(token, f"expected a number, not {quoted(text)}")
    return Comparison(attribute, str(relation), text if number is None else number)


_BUILDERS = {
    "attribute": _attribute,
    "comparison": _comparison,
    "number": lambda children: float(children[0]),
    "unary": lambda children: Operation(str(children[0]), (children[1],)),
    "binary": lambda children: Operation(str(children[1]), (children[0], children[2])),
}
_GRAMMARS = {
    "requirements": Grammar(_REQUIREMENTS + _SHARED, _BUILDERS),
    "rank": Grammar(_RANK + _SHARED, _BUILDERS),
}


def parse_requirements(text: str) -> Node | None:
    """None if it is blank. Raises `Invalid`, as `parse_rank` does."""
    return _parse("requirements", text)


def parse_rank(text: str) -> Node | None:
    return _parse("rank", text)


@lru_cache(maxsize=1024)
def _parse(kind: str, text: str) -> Node | None:
    if len(text) > MOST_CHARACTERS:
        raise Invalid(f"{kind} may have at most {MOST_CHARACTERS:,} characters.")
    if not text.strip():
        return None
    try:
        tree: Node = _GRAMMARS[kind].parse(text)
    except ParseError as error:
        wanted = next(words for name, words in _EXPECTED.items() if name in error.expected)
        if "RPAR" in error.expected:
            wanted = f"), {wanted}"
        problem = f"expected {wanted}, not {found_at(text, error.offset)}"
        raise Invalid(f"{kind}, at character {error.offset + 1}: {problem}.") from None
    except _SemanticError as error:
        token, problem = error.args
        raise Invalid(f"{kind}, at character {token.start_pos + 1}: {problem}.") from None
    if sum(1 for _ in nodes_in(tree)) > MOST_NODES:
        raise Invalid(f"{kind} may have at most {MOST_NODES} terms and operators.")
    return tree


def reads_host_names(requirements: str, rank: str = "") -> bool:
    """Whoever may do that can choose a host, and can learn the hosts' names by trial."""
    trees = parse_requirements(requirements), parse_rank(rank)
    return any(Text.NAME in attributes_in(tree) for tree in trees)
