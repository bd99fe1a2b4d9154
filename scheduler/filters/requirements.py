"""A lease's requirements: an expression over the host's attributes must be true."""

from functools import partial

import numpy as np
from msgspec.structs import astuple

from hostler.model.text.expressions import (
    Comparison,
    Figure,
    Node,
    Operation,
    nodes_in,
    parse_requirements,
)
from scheduler.filters.base import BEYOND_ANY_HOST
from scheduler.fleet.expressions import FIXED, RESOURCE_OF, figure, meets, values_of
from scheduler.rules import CPU, MEMORY, Filter, Hosts, Ints, Mask, Outlook, Reason, Request


class RequirementsFilter(Filter):
    order = 57

    def applies(self, request: Request) -> bool:
        text = request.hints.requirements
        return text is not None and parse_requirements(text) is not None

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return meets(_tree(request), hosts)

    def room(self, hosts: Hosts, request: Request) -> Ints | None:
        """The verdict can turn only at the claim that takes a figure to a bound, or past it."""
        tree, each = _tree(request), astuple(request.shape.amounts)
        bounds = {
            (one.attribute, float(one.value))
            for one in nodes_in(tree)
            if isinstance(one, Comparison) and isinstance(one.attribute, Figure)
        }
        if request.shape.needs.numa and {RESOURCE_OF.get(one) for one, _ in bounds} & {CPU, MEMORY}:
            return None  # what a claim takes depends on its fit
        room = np.full(len(hosts), BEYOND_ANY_HOST)
        for which, bound in bounds:
            start = figure(hosts, which)
            step = figure(hosts, which, 1, each) - start
            reached = np.divide(bound - start, step, out=np.zeros(len(hosts)), where=step != 0)
            nearest = reached.round().clip(1, BEYOND_ANY_HOST).astype(np.int64)
            for claims in (nearest, nearest + 1):
                passing = meets(tree, hosts, partial(figure, hosts, claims=claims, each=each))
                room = np.where(passing, room, np.minimum(room, claims))
        return room

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        return [_reason(host, *unmet) for unmet in _unmet(_tree(request), host, True)]


def _tree(request: Request) -> Node:
    tree = parse_requirements(request.hints.requirements or "")
    assert tree is not None
    return tree


def _unmet(tree: Node, host: Hosts, wanted: bool) -> list[tuple[Comparison, bool]]:
    """The comparisons that keep it from coming out as wanted, each with what was wanted of it."""
    if meets(tree, host)[0] == wanted:
        return []
    if isinstance(tree, Comparison):
        return [(tree, wanted)]
    assert isinstance(tree, Operation)
    wanted = wanted != (tree.operator == "!")
    return [one for operand in tree.operands for one in _unmet(operand, host, wanted)]


def _reason(host: Hosts, comparison: Comparison, wanted: bool) -> Reason:
    attribute, value = comparison.attribute, comparison.value
    spelt = f'"{value}"' if isinstance(value, str) else f"{value:.15g}"
    need = f"{attribute} {comparison.operator} {spelt}"
    need = need if wanted else f"!({need})"
    if isinstance(attribute, Figure):
        supply = figure(host, attribute).item()
        outlook = Outlook.NEVER if attribute in FIXED else Outlook.NOT_NOW
        return Reason("requirement-unmet", need, supply, outlook, need, f"has {supply:.15g}")
    wants = f"a value of {attribute} that meets its requirements"
    if values := values_of(host, attribute):
        has = "has another"
        return Reason("requirement-unmet", need, ",".join(values), Outlook.NEVER, wants, has)
    return Reason("attribute-missing", need, "none", Outlook.NEVER, wants, "has no such attribute")
