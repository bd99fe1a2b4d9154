"""A server that names a zone stays in it."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class AvailabilityZoneFilter(Filter):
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
