"""The rules of a fit, and a search that tries everything. It shares no code with the scheduler."""

from itertools import combinations, permutations

from hostler.model.needs import EmulatorPolicy, PageChoice, ThreadPolicy


def page_kinds_that_fit(needs, host, held, free_mb):
    """Each (size in KiB, whether huge) with which some choice of cells and CPUs is legal."""
    kinds = {(pool.size_kib, at > 0) for cell in host.cells for at, pool in enumerate(cell.pools)}
    numbers = range(len(needs.cells))
    has_cpus = {
        (n, cell.id): _has_cpus(needs, n, host, cell, held) for n in numbers for cell in host.cells
    }
    return {
        kind
        for kind in kinds
        if _may_use(needs, *kind, free_mb)
        for cells in permutations(host.cells, len(needs.cells))
        if all(
            has_cpus[n, cell.id] and _has_memory(needs, n, host, cell, held, *kind)
            for n, cell in enumerate(cells)
        )
    }


def check(fit, needs, host, held, free_mb):
    """Assert that the fit gives the guest what it asked for, and only what was free."""
    by_id = {cell.id: cell for cell in host.cells}
    assert len({cell.host_cell for cell in fit.cells}) == len(fit.cells) == len(needs.cells)
    assert _may_use(needs, fit.page_kib, fit.huge, free_mb)
    assert len(set(fit.held_cpus)) == len(fit.held_cpus)
    assert fit.emulator_isolated == (needs.emulator is EmulatorPolicy.ISOLATE)
    idle = set()
    for n, (got, asked) in enumerate(zip(fit.cells, needs.cells, strict=True)):
        cell = by_id[got.host_cell]
        assert (got.vcpus, got.memory_mb) == (asked.vcpus, asked.memory_mb)
        assert tuple(vcpu for vcpu, _ in got.pins) == asked.pinned
        assert _has_memory(needs, n, host, cell, held, fit.page_kib, fit.huge)
        assert _has_shared(asked, host, cell, held)
        floats = len(asked.vcpus) > len(asked.pinned)
        assert set(got.shared_cpus) == (_shared(host, cell) if floats else set())
        pins, free = {cpu for _, cpu in got.pins}, _free(host, cell, held)
        taken = _taken_by(pins, needs.threads, cell, free)
        assert taken is not None
        idle |= taken - pins
        if n == 0 and fit.emulator_isolated:
            assert len(fit.emulator_cpus) == 1
            assert fit.emulator_cpus[0] in free - taken
    assert set(fit.idle_cpus) == idle
    if not fit.emulator_isolated:
        shares = needs.emulator is EmulatorPolicy.SHARE
        assert fit.emulator_cpus == (host.cpu_shared_set if shares else ())


def _may_use(needs, size_kib, huge, free_mb):
    if not huge and sum(cell.memory_mb for cell in needs.cells) > free_mb:
        return False
    words = {None: not huge, PageChoice.SMALL: not huge, PageChoice.LARGE: huge}
    return needs.pages in (PageChoice.ANY, size_kib) or words.get(needs.pages, False)


def _has_memory(needs, number, host, cell, held, size_kib, huge):
    pages, rest = divmod(needs.cells[number].memory_mb * 1024, size_kib)
    pools = cell.pools[1:] if huge else cell.pools[:1]
    usable = sum(pool.pages - pool.reserved for pool in pools if pool.size_kib == size_kib)
    may_overcommit = needs.pages is None and not any(each.pinned for each in needs.cells)
    limit = usable * (host.ram_allocation_ratio if may_overcommit else 1)
    used = held.pages.get(cell.id, {}).get(size_kib, 0)
    return not rest and pages <= usable and used + pages <= limit


def _has_cpus(needs, number, host, cell, held):
    asked, free = needs.cells[number], _free(host, cell, held)
    emulator = number == 0 and needs.emulator is EmulatorPolicy.ISOLATE
    choices = combinations(free, len(asked.pinned))
    ways = (_taken_by(set(pins), needs.threads, cell, free) for pins in choices)
    return _has_shared(asked, host, cell, held) and any(
        taken is not None and (not emulator or free - taken) for taken in ways
    )


def _has_shared(asked, host, cell, held):
    vcpus, cpus = len(asked.vcpus) - len(asked.pinned), len(_shared(host, cell))
    in_all = held.shared_vcpus.get(cell.id, 0) + vcpus
    return not vcpus or (vcpus <= cpus and in_all <= cpus * host.cpu_allocation_ratio)


def _taken_by(pins, policy, cell, free):
    """The CPUs that these pins hold, or None if they break the policy."""
    if not pins <= free:
        return None
    cores = [set(core) for core in cell.cores if pins.intersection(core)]
    if policy is ThreadPolicy.ISOLATE:
        is_legal = len(cores) == len(pins) and all(core <= free for core in cores)
        return set().union(*cores) if is_legal else None
    if policy is ThreadPolicy.REQUIRE and any(len(core & free) < 2 for core in cores):
        return None
    return pins


def _free(host, cell, held):
    return (set(cell.cpus) & set(host.cpu_dedicated_set)) - held.cpus


def _shared(host, cell):
    return set(cell.cpus) & set(host.cpu_shared_set)
