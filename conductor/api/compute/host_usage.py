"""A host's size and its claims, in the whole units that Nova reports."""

from typing import NamedTuple

from hostler.model.hosts import Host
from hostler.model.resources import MB_PER_GB, MILLI, Amounts


class Units(NamedTuple):
    cpu: int
    memory_mb: int
    disk_gb: int


def whole(amounts: Amounts) -> Units:
    """Part of a CPU or of a GiB counts as one."""
    return Units(
        -(-amounts.cpu_milli // MILLI), amounts.memory_mb, -(-amounts.disk_mb // MB_PER_GB)
    )


def total(host: Host) -> Units:
    return whole(host.inventory.total)


def used(host: Host) -> Units:
    """As in Nova, what the host keeps for itself counts as used."""
    inventory = host.inventory
    reserved = Amounts(
        inventory.reserved_host_cpus * MILLI,
        inventory.reserved_host_memory_mb,
        inventory.reserved_host_disk_mb,
    )
    return whole(host.used + reserved)
