"""A server that names a zone stays in it."""

from hostler.model.decisions import Outlook, Reason
from scheduler.fleet import Hosts, Mask
from scheduler.rules import Filter, Request, hosts_left


class AvailabilityZoneFilter(Filter):
    shape_only = True
    order = 10

    def applies(self, request: Request) -> bool:
        return request.shape.zone is not None

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.in_zone(request.shape.zone or "")

    def reason(self, host: Hosts, request: Request) -> Reason:
        return Reason("other-zone", request.shape.zone or "", host.zones()[0], Outlook.NEVER)

    def sentence(self, reason: Reason, count: int) -> str:
        return f"It asks for the zone {reason.need}, and {hosts_left(count)} is in another."
