"""The aggregate key `instance_type` keeps its hosts for the flavors that it names."""

from hostler.model.aggregates import FLAVORS
from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class FlavorIsolationFilter(Filter):
    order = 32

    def in_use(self, fleet: Hosts) -> bool:
        return FLAVORS in fleet.label_keys()

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        name = request.flavor.name
        return hosts.labels().test(lambda labels: FLAVORS not in labels or name in labels[FLAVORS])

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        name, allowed = request.flavor.name, ",".join(host.labels()[0][FLAVORS])
        wants, has = f"a host that takes the flavor {name}", "is kept for other flavors"
        return [Reason("other-flavor", name, allowed, Outlook.NEVER, wants, has)]
