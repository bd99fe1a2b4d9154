"""The NUMA host that benchmarks of pinned guests share."""

from hostler.model.hosts import Inventory
from hostler.model.topology import Cell, Pool


def two_cell_host(
    *, small_pages: int, huge_pages: int, disk_gb: int, rack: str | None = None
) -> Inventory:
    """Each cell has 16 SMT cores, and so many pages of 4 KiB and of 1 GiB."""
    pools = (Pool(4, small_pages), Pool(1024 * 1024, huge_pages))
    cores = [tuple((core, core + 32) for core in range(16 * n, 16 * n + 16)) for n in (0, 1)]
    shared = (0, 16, 32, 48)
    return Inventory(
        vcpus=64,
        memory_mb=2 * sum(pool.pages * pool.size_kib for pool in pools) // 1024,
        disk_gb=disk_gb,
        cells=tuple(Cell(n, cores[n], pools) for n in (0, 1)),
        cpu_shared_set=shared,
        cpu_dedicated_set=tuple(cpu for cpu in range(64) if cpu not in shared),
        rack=rack,
    )
