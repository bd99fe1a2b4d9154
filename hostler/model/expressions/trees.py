"""What an expression is parsed into."""

import re
from collections.abc import Iterator

from msgspec import Struct

from hostler.model.expressions.attributes import Attribute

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
