"""A host must have every trait that is required, and none that is forbidden."""

from collections.abc import Iterator

from scheduler.filters.base import FacetFilter
from scheduler.fleet.columns import Facet
from scheduler.rules import Hosts, Outlook, Reason, Request


class TraitsFilter(FacetFilter[frozenset[str]]):
    order = 45

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.traits or request.shape.needs.forbidden_traits)

    def facet(self, hosts: Hosts) -> Facet[frozenset[str]]:
        return hosts.traits()

    def unmet(self, traits: frozenset[str], request: Request) -> Iterator[Reason]:
        for trait in request.shape.needs.traits:
            if trait not in traits:
                wants = f"the trait {trait}"
                yield Reason("trait-missing", trait, "none", Outlook.NEVER, wants, "lacks it")
        for trait in request.shape.needs.forbidden_traits:
            if trait in traits:
                need, wants = f"no {trait}", f"a host without the trait {trait}"
                yield Reason("trait-forbidden", need, trait, Outlook.NEVER, wants, "has it")
