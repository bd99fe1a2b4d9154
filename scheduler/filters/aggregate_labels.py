"""`aggregate_instance_extra_specs:KEY`: some value that the host's aggregates give must match."""

from collections.abc import Iterator

from hostler.model.specs.conditions import matches
from scheduler.filters.base import FacetFilter
from scheduler.fleet.columns import Facet
from scheduler.rules import Hosts, Labels, Outlook, Reason, Request


class AggregateLabelsFilter(FacetFilter[Labels]):
    order = 40

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.labels)

    def facet(self, hosts: Hosts) -> Facet[Labels]:
        return hosts.labels()

    def unmet(self, labels: Labels, request: Request) -> Iterator[Reason]:
        for key, condition in request.shape.needs.labels:
            need, values = f"{key}={condition}", labels.get(key)
            if values is None:
                wants, has = f"the aggregate key {key}", "is in no aggregate that has it"
                yield Reason("label-missing", need, "none", Outlook.NEVER, wants, has)
            elif not any(matches(value, condition) for value in values):
                wants = f"its flavor's value of the aggregate key {key}"
                has = "has a different value"
                yield Reason("label-differs", need, ",".join(values), Outlook.NEVER, wants, has)
