"""Where a server asks to be: its zone, its host and its scheduler hints."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class AvailabilityZoneFilter(Filter):
    """A server that names a zone stays in it."""

    shape_only = True
    order = 10

    def applies(self, request: Request) -> bool:
        return request.shape.zone is not None

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.zones().test(lambda zone: zone == request.shape.zone)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        zone = request.shape.zone or ""
        wants, has = f"the zone {zone}", "is in another"
        return [Reason("other-zone", zone, host.zones()[0], Outlook.NEVER, wants, has)]


class RequestedHostFilter(Filter):
    """A server that names a host goes there or nowhere. Every other filter still has its say."""

    order = 5

    def applies(self, request: Request) -> bool:
        return request.hints.host is not None

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.named([request.hints.host or ""])

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        need, wants = request.hints.host or "", "the host that was requested"
        return [Reason("other-host", need, host.name(0), Outlook.NEVER, wants, "is another")]


class SameHostFilter(Filter):
    """The hint `same_host`: a server joins at least one of the servers named."""

    order = 25

    def applies(self, request: Request) -> bool:
        return bool(request.hints.same_host)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.named(request.same_hosts)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants = "the host of a server in its same_host hint"
        has = "has none of them" if request.same_hosts else "has none of them, nor has any other"
        return [Reason("same-host", 1, 0, Outlook.NOT_NOW, wants, has)]


class DifferentHostFilter(Filter):
    """The hint `different_host`: a server keeps away from all of the servers named."""

    order = 25

    def applies(self, request: Request) -> bool:
        return bool(request.different_hosts)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.named(request.different_hosts)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        count = request.different_hosts.count(host.name(0))
        wants = "a host without the servers in its different_host hint"
        return [Reason("different-host", 0, count, Outlook.NOT_NOW, wants, f"has {count} of them")]
