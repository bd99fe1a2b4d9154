"""A host's NUMA cells, as its hardware has them."""

from msgspec import Struct

KIB_PER_MB = 1024
MOST_CELLS = 64


class Pool(Struct, frozen=True, array_like=True):
    """A cell's pages of one size."""

    size_kib: int
    pages: int
    reserved: int = 0  # of them, for the host's own software

    @property
    def usable(self) -> int:
        return self.pages - self.reserved


class Cell(Struct, frozen=True):
    id: int
    cores: tuple[tuple[int, ...], ...]  # the online CPUs, with siblings together
    # Smallest pages first. The first pool is ordinary memory, and is there even if it is empty.
    pools: tuple[Pool, ...]

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(cpu for core in self.cores for cpu in core))

    @property
    def huge_pools(self) -> tuple[Pool, ...]:
        return self.pools[1:]


def spell_page_size(size_kib: int) -> str:
    for unit, kib in (("GiB", KIB_PER_MB * KIB_PER_MB), ("MiB", KIB_PER_MB)):
        if size_kib % kib == 0:
            return f"{size_kib // kib} {unit}"
    return f"{size_kib} KiB"
