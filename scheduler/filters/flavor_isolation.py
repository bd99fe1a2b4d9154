"""The aggregate key `instance_type` keeps its hosts for the flavors that it names."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request

_KEY = "instance_type"


class FlavorIsolationFilter(Filter):
    order = 32

    def in_use(self, fleet: Hosts) -> bool:
        return _KEY in fleet.label_keys()

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        name = request.flavor.name
        return hosts.labels().test(lambda labels: _KEY not in labels or name in labels[_KEY])

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        name, allowed = request.flavor.name, ",".join(host.labels()[0][_KEY])
        wants, has = f"a host that takes the flavor {name}", "is kept for other flavors"
        return [Reason("other-flavor", name, allowed, Outlook.NEVER, wants, has)]
