"""The grammars of requirements and ranks."""

import re
from functools import lru_cache
from typing import Any

from hostler.model.errors import Invalid
from hostler.model.expressions import attributes
from hostler.model.expressions.trees import Comparison, Node, Operation, nodes_in, number_in
from hostler.model.syntax import Grammar, Misspelt, found_at, quoted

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


class _Senseless(Exception):
    """Well formed, but with no meaning. Its arguments are the token and the problem."""


def _attribute(children: list[Any]) -> Node:
    (token,) = children
    if not (path := _PATH.fullmatch(token.strip('"').strip())):
        raise _Senseless(token, "expected an attribute's name, or a plain path to one")
    return attributes.named(path[1])


def _comparison(children: list[Any]) -> Node:
    attribute, relation, token = children
    text, ordered = token.strip('"'), relation in ("<", ">")
    # Quotes make a number a pattern only where there is text to match it with.
    numeric = ordered or isinstance(attribute, attributes.Figure)
    number = number_in(text) if numeric or token.type == "BARE" else None
    if number is None and numeric:
        raise _Senseless(token, f"expected a number, not {quoted(text)}")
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
    """None if it is blank."""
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
    except Misspelt as error:
        wanted = next(words for name, words in _EXPECTED.items() if name in error.expected)
        if "RPAR" in error.expected:
            wanted = f"), {wanted}"
        problem = f"expected {wanted}, not {found_at(text, error.offset)}"
        raise Invalid(f"{kind}, at character {error.offset + 1}: {problem}.") from None
    except _Senseless as error:
        token, problem = error.args
        raise Invalid(f"{kind}, at character {token.start_pos + 1}: {problem}.") from None
    if sum(1 for _ in nodes_in(tree)) > MOST_NODES:
        raise Invalid(f"{kind} may have at most {MOST_NODES} terms and operators.")
    return tree
