"""A host must have the disk that a server asks for."""

from scheduler.filters.base import ResourceFilter
from scheduler.rules import DISK


class DiskFilter(ResourceFilter):
    order = 120
    resource = DISK
    code = "disk"
    of_what = " of disk"
