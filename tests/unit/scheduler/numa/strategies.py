"""Small hosts and guests for Hypothesis to draw."""

from itertools import count, islice

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from hostler.model.hosts import Inventory
from hostler.model.needs import EmulatorPolicy, GuestCell, NumaNeeds, PageChoice, ThreadPolicy
from hostler.model.topology import Cell, HostUsage, Pool

PLENTY_MB = 1 << 20
# Tiny huge pages, so that guests of a few MiB fill pools, and often are not whole pages.
SIZES_KIB = (4, 2048, 4096)


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # shrinking a whole fleet takes minutes
        suppress_health_check=[HealthCheck.too_slow],
    )


def _one_of(*values):
    return st.sampled_from(values)


def inventory(cells, shared, dedicated=(), **fields):
    return Inventory(
        vcpus=len(shared) + len(dedicated),
        memory_mb=sum(pool.pages * pool.size_kib for cell in cells for pool in cell.pools) // 1024,
        disk_gb=1,
        cells=tuple(cells),
        cpu_shared_set=tuple(sorted(shared)),
        cpu_dedicated_set=tuple(sorted(dedicated)),
        **fields,
    )


_CORES = st.lists(_one_of(2, 2, 1, 3, 4), min_size=2, max_size=4)
_ROLES = _one_of(*["dedicated"] * 6, "shared", "shared", "shared", "taken", "taken", "host")


@st.composite
def hosts(draw):
    """An inventory, what is held on it, and its free ordinary memory."""
    cells, floating, pages, numbers = [], {}, {}, count()
    roles = {"dedicated": [], "shared": [], "taken": [], "host": []}
    for cell_id in (0, 2, 3, 17)[: draw(_one_of(2, 3, 1, 4))]:
        threads = draw(_CORES) if draw(_one_of(*[True] * 9, False)) else []
        cores = tuple(tuple(islice(numbers, n)) for n in threads)
        for core in cores:
            role = draw(_ROLES)
            is_split = draw(_one_of(False, False, True))
            for cpu in core:
                roles[draw(_ROLES) if is_split else role].append(cpu)
        pools = []
        for size in SIZES_KIB:
            per_unit = 1024 if size == 4 else 1
            units = draw(_one_of(6, 4, 8, 2, 0))
            reserved = min(units, draw(_one_of(0, 0, 1, 2)))
            if units or size == 4:
                pools.append(Pool(size, units * per_unit, reserved * per_unit))
            if used := min(units, draw(_one_of(0, 0, 1, 3))):
                pages.setdefault(cell_id, {})[size] = used * per_unit
        cells.append(Cell(cell_id, cores, tuple(pools)))
        if vcpus := draw(_one_of(0, 0, 1, 3)):
            floating[cell_id] = vcpus
    host = inventory(
        cells,
        roles["shared"],
        roles["dedicated"] + roles["taken"],
        cpu_allocation_ratio=draw(_one_of(2.0, 1.0, 1.5, 0.5)),
        ram_allocation_ratio=draw(_one_of(1.0, 1.5, 0.5)),
    )
    pages = pages or {0: {4: 256}}  # no claim holds CPUs without pages
    held = HostUsage(cpus=frozenset(roles["taken"]), shared_vcpus=floating, pages=pages)
    return host, held, draw(_one_of(PLENTY_MB, PLENTY_MB, 16, 4))


@st.composite
def guests(draw):
    policy = draw(_one_of("dedicated", "mixed", "shared"))
    is_even = draw(st.booleans())
    cells, numbers = [], count()
    for _ in range(draw(_one_of(1, 2, 1, 2, 3))):
        if not cells or not is_even:
            size, memory_mb = draw(_one_of(2, 1, 1, 3, 4)), draw(_one_of(4, 8, 2, 4, 12, 3, 20))
        vcpus = tuple(islice(numbers, size))
        if policy == "mixed":
            pinned = tuple(vcpu for vcpu in vcpus if draw(st.booleans()))
        else:
            pinned = vcpus if policy == "dedicated" else ()
        cells.append(GuestCell(vcpus, memory_mb, pinned))
    pins = any(cell.pinned for cell in cells)
    return NumaNeeds(
        cells=tuple(cells),
        pages=draw(_one_of(None, None, *PageChoice, *SIZES_KIB)),
        threads=draw(_one_of(*ThreadPolicy)) if pins else ThreadPolicy.PREFER,
        emulator=draw(_one_of(None, *(EmulatorPolicy if pins else [EmulatorPolicy.SHARE]))),
    )


def several(strategy, number):
    return st.lists(strategy, min_size=number, max_size=number)
