"""Hosts that keep their guests on one file system must have the disk between them."""

import numpy as np

from scheduler.rules import Filter, Hosts, Ints, Mask, Outlook, Reason, Request


class StoragePoolFilter(Filter):
    order = 119  # before the host's own disk, of which more may seem free than the pool has

    def in_use(self, fleet: Hosts) -> bool:
        return bool(fleet.storage_pools().any())

    def applies(self, request: Request) -> bool:
        return request.shape.amounts.disk_mb > 0

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.pool_free() >= _need(hosts, request)

    def room(self, hosts: Hosts, request: Request) -> Ints:
        need, free = _need(hosts, request), hosts.pool_free()
        # Bounded, since callers add these up.
        most = np.iinfo(np.int32).max
        return np.where(need > 0, np.minimum(free // np.maximum(need, 1), most), most)

    def shortfall(self, hosts: Hosts, request: Request) -> Ints:
        return _need(hosts, request) - hosts.pool_free()

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        need, free = int(_need(host, request)[0]), int(host.pool_free()[0])
        size, wants = int(host.pool_capacity()[0]), f"{need} MiB of disk"
        others = np.count_nonzero(host.fleet().storage_pools() == host.storage_pools()[0]) - 1
        where = f"on storage that it shares with {others} other host{'s' * int(others != 1)}"
        if need > size:
            has = f"offers {size} MiB when empty {where}"
            return [Reason("disk-too-small", need, size, Outlook.NEVER, wants, has)]
        has = f"has {free} MiB free of {size} {where}"
        if booked := int(host.pool_booked()[0]):
            has += f", beside {booked} MiB booked for leases"
        return [Reason("disk-full", need, free, Outlook.NOT_NOW, wants, has)]


def _need(hosts: Hosts, request: Request) -> Ints:
    """A server that moves in its pool keeps its disks. New sizes are made on a copy of them."""
    disk_mb, departure = request.shape.amounts.disk_mb, request.departure
    need = np.full(len(hosts), disk_mb)
    if departure and departure.disk_mb == disk_mb:
        need[hosts.in_pool_of(departure.source)] = 0
    elif departure and departure.may_stay:  # its one claim is for the larger
        need[hosts.named((departure.source,))] = max(0, disk_mb - departure.disk_mb)
    return need
