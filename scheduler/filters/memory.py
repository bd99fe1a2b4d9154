"""A host must have the ordinary memory that a server asks for."""

from scheduler.filters.base import ResourceFilter
from scheduler.rules import MEMORY, Hosts


class MemoryFilter(ResourceFilter):
    order = 110
    resource = MEMORY
    code = "memory"
    of_what = " of memory"

    def aside(self, host: Hosts) -> str:
        return " outside its huge pages" if host.inventory(0).huge_mb else ""
