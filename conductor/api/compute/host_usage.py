"""A host's size and its claims, in the whole units that Nova reports.

CPUs are shared and dedicated ones together, and memory includes huge pages.
"""

from collections.abc import Iterable
from typing import NamedTuple

from hostler.model.allocations import MB_PER_GB, MILLI, Amounts
from hostler.model.hosts import Host
from hostler.model.topology import KIB_PER_MB, Fit


class Units(NamedTuple):
    cpu: int
    memory_mb: int
    disk_gb: int


def total(host: Host) -> Units:
    return Units(host.inventory.vcpus, host.inventory.memory_mb, host.inventory.disk_gb)


def claimed(host: Host) -> Units:
    return _whole(_claimed(host))


def used(host: Host) -> Units:
    """As in Nova, what the host keeps for itself counts as used."""
    inventory = host.inventory
    pools = (pool for cell in inventory.cells for pool in cell.huge_pools)
    reserved_huge_mb = sum(pool.reserved * pool.size_kib for pool in pools) // KIB_PER_MB
    reserved = Amounts(
        inventory.reserved_host_cpus * MILLI,
        inventory.reserved_host_memory_mb + reserved_huge_mb,
        inventory.reserved_host_disk_mb,
    )
    return _whole(_claimed(host) + reserved)


def of_claims(amounts: Amounts, fits: Iterable[Fit]) -> Units:
    for fit in fits:
        huge_mb = sum(cell.memory_mb for cell in fit.cells) if fit.huge else 0
        amounts += Amounts(len(fit.held_cpus) * MILLI, huge_mb)
    return _whole(amounts)


def _claimed(host: Host) -> Amounts:
    return host.used + Amounts(len(host.held.cpus) * MILLI, host.huge_kib[0] // KIB_PER_MB)


def _whole(amounts: Amounts) -> Units:
    """Part of a CPU or of a GiB counts as one."""
    return Units(
        -(-amounts.cpu_milli // MILLI), amounts.memory_mb, -(-amounts.disk_mb // MB_PER_GB)
    )
