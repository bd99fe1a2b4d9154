"""An aggregate with `trait:X=required` keeps its hosts for requests that require X."""

from collections.abc import Iterator

from scheduler.filters.base import FacetFilter
from scheduler.fleet.columns import Facet
from scheduler.rules import Filter, Hosts, Labels, Outlook, Reason, Request

_PREFIX = "trait:"


class TraitIsolationFilter(FacetFilter[Labels]):
    order = 38
    shortfall = Filter.shortfall  # no host is nearer than another

    def in_use(self, fleet: Hosts) -> bool:
        return any(key.startswith(_PREFIX) for key in fleet.label_keys())

    def facet(self, hosts: Hosts) -> Facet[Labels]:
        return hosts.labels()

    def unmet(self, labels: Labels, request: Request) -> Iterator[Reason]:
        keys = (key for key in labels if key.startswith(_PREFIX) and "required" in labels[key])
        for trait in (key.removeprefix(_PREFIX) for key in keys):
            if trait not in request.shape.needs.traits:
                has = f"is kept for servers that require the trait {trait}"
                wants = "a host that is open to it"
                yield Reason("trait-not-asked-for", "none", trait, Outlook.NEVER, wants, has)
