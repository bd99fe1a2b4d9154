"""A host must have the disk that a server asks for."""

from scheduler.filters.resource import ResourceFilter
from scheduler.fleet import DISK
from scheduler.rules import Request


class DiskFilter(ResourceFilter):
    order = 120
    resource = DISK
    code = "disk"
    of_what = " of disk"

    def need(self, request: Request) -> int:
        return request.shape.amounts.disk_mb
