"""How the cost of a NUMA fit grows with the guest's cells, on a host of 8 cells and 512 CPUs.

python -m benchmarks.numa_fit
"""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from hostler.model.hosts import Inventory
from hostler.model.needs import EmulatorPolicy, GuestCell, NumaNeeds, PageChoice, ThreadPolicy
from hostler.model.topology import Cell, HostUsage, Pool
from scheduler.numa import layout, screening
from scheduler.numa.cells import CellTable
from scheduler.numa.fitting import fit_guest
from scheduler.numa.layout import guest_of, layout_of
from scheduler.numa.reasons import reasons

CELLS, CORES, CPUS = 8, 32, 512
CELL_MB = 3 * 65536
FREE_MB = CELLS * 65536
FLEET = 10_000
ROUNDS = 51


def host() -> Inventory:
    pools = tuple(Pool(kib, CELL_MB * 1024 // 3 // kib) for kib in (4, 2048, 1024 * 1024))
    cells = tuple(
        Cell(n, tuple((c, c + CPUS // 2) for c in range(n * CORES, (n + 1) * CORES)), pools)
        for n in range(CELLS)
    )
    return Inventory(
        vcpus=CPUS,
        memory_mb=CELLS * CELL_MB,
        disk_gb=1000,
        cells=cells,
        cpu_dedicated_set=tuple(range(CPUS)),
    )


def guest(cells: int) -> NumaNeeds:
    """No two cells are alike, so no symmetry shortens the search."""
    edges = accumulate((16 + 2 * n for n in range(cells)), initial=0)
    vcpus = [tuple(range(first, end)) for first, end in pairwise(edges)]
    return NumaNeeds(
        cells=tuple(GuestCell(each, 8192, each) for each in vcpus),
        pages=PageChoice.ANY,
        threads=ThreadPolicy.REQUIRE,
        emulator=EmulatorPolicy.ISOLATE,
    )


def holdings(inventory: Inventory, open_cells: int) -> HostUsage:
    """One CPU is taken in each open cell, and one of every core in the others."""
    taken = (
        core[0]
        for cell in inventory.cells
        for core in (cell.cores[:1] if cell.id < open_cells else cell.cores)
    )
    return HostUsage(cpus=frozenset(taken), pages={n: {2048: 512} for n in range(CELLS)})


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        layout._pinnable.cache_clear()  # as if every cell had just changed
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return 1000 * statistics.median(times)


def measure(inventory: Inventory, cells: int) -> list[float]:
    needs = guest(cells)
    # The worst refusal: any guest cell suits any open host cell, and there is one too few.
    roomy, tight = holdings(inventory, CELLS), holdings(inventory, cells - 1)
    table = CellTable()
    table.update(FLEET, [(row, inventory, tight if row % 2 else roomy) for row in range(FLEET)])
    fit = partial(fit_guest, needs, inventory, roomy, FREE_MB, False)
    refuse = partial(fit_guest, needs, inventory, tight, FREE_MB, False)
    explain = partial(reasons, guest_of(needs), layout_of(inventory), tight, FREE_MB, FREE_MB)
    free = np.full(FLEET, FREE_MB)
    screen = partial(screening.fits, guest_of(needs), table.view(slice(None)), free)
    if not fit() or refuse() or not explain() or screen().sum() != FLEET // 2:
        raise SystemExit(f"A guest of {cells} cells did not get the answers that are to be timed.")
    return [median_ms(work) for work in (fit, refuse, explain, screen)]


def main() -> None:
    inventory = host()
    print(f"| Guest cells | Assignments | Fit | Refusal | Reasons | Screening {FLEET:,} hosts |")
    print("|---|---|---|---|---|---|")
    for cells in range(1, CELLS + 1):
        figures = " | ".join(f"{ms:.2f}" for ms in measure(inventory, cells))
        print(f"| {cells} | {math.perm(CELLS, cells):,} | {figures} |")


if __name__ == "__main__":
    main()
