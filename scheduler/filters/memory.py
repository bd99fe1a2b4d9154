"""A host must have the memory that a server asks for."""

from scheduler.filters.resource import ResourceFilter
from scheduler.fleet import MEMORY
from scheduler.rules import Request


class MemoryFilter(ResourceFilter):
    order = 110
    resource = MEMORY
    code = "memory"
    of_what = " of memory"

    def need(self, request: Request) -> int:
        return request.shape.amounts.memory_mb
