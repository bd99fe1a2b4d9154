"""A host must have cells, CPUs and pages for a guest that has a NUMA topology."""

import numpy as np
from msgspec.structs import replace

from scheduler.numa import screening
from scheduler.numa.fitting import Guest, guest_of
from scheduler.numa.layout import layout_of
from scheduler.numa.reasons import reasons
from scheduler.numa.screening import fits
from scheduler.rules import MEMORY, Filter, Hosts, Ints, Mask, Outlook, Reason, Request, Scores


class NumaFilter(Filter):
    shape_only = True
    order = 150

    def applies(self, request: Request) -> bool:
        return request.shape.needs.numa is not None

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return fits(_guest(request), hosts.cells(), _for_one_server(hosts, hosts.free(MEMORY)))

    def room(self, hosts: Hosts, request: Request) -> Ints:
        return screening.room(_guest(request), hosts.cells(), hosts.free(MEMORY))

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        return screening.shortfall(_guest(request), hosts.cells())

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        free_mb = int(_for_one_server(host, host.free(MEMORY))[0])
        most_mb = int(_for_one_server(host, host.capacity(MEMORY))[0])
        layout = layout_of(host.inventory(0))
        found = reasons(_guest(request), layout, host.held(0), free_mb, most_mb)
        return [_beside_bookings(each) for each in found] if host.has_bookings(0) else found


def _beside_bookings(reason: Reason) -> Reason:
    if reason.outlook is Outlook.NEVER:
        return reason
    return replace(reason, has=f"{reason.has}, counting what is booked for leases")


def _guest(request: Request) -> Guest:
    needs = request.shape.needs.numa
    assert needs is not None
    return guest_of(needs)


def _for_one_server(hosts: Hosts, memory_mb: Ints) -> Ints:
    most: Ints = np.minimum(memory_mb, hosts.total(MEMORY))
    return most
