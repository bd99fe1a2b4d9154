"""Sizes of hosts and flavors, written as `4c/8G` or `1c/512M`."""

import re


def parse(size):
    """Its vCPUs and its MiB of memory."""
    vcpus, memory, unit = re.fullmatch(r"(\d+)c/(\d+)([GM])", size).groups()
    return int(vcpus), int(memory) * (1024 if unit == "G" else 1)


def shape(size=None, **options):
    """A section of a fleet file. Unless told otherwise, ratios are 1 and nothing is reserved.

    Give a size, or `capabilities` as the XML itself. `availability_zone=None` leaves it unset.
    """
    sizes = dict(zip(("vcpus", "memory_mb"), parse(size), strict=True)) if size else {}
    usual = {"disk_gb": 1000, "cpu_allocation_ratio": 1, "reserved_host_memory_mb": 0}
    return sizes | usual | options
