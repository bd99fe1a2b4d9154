"""A guest's NUMA cells, pages and pinned vCPUs, and the sockets, cores and threads that it sees."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from hostler.model.needs import (
    CpuTopology,
    EmulatorPolicy,
    GuestCell,
    NumaNeeds,
    PageChoice,
    ThreadPolicy,
)
from hostler.model.specs.realtime import realtime_mask
from hostler.model.specs.settings import Setting, Settings, refusal
from hostler.model.specs.values import MOST_VCPUS
from hostler.model.specs.vocabulary import DIMENSIONS, HARDWARE, RESOURCE, TRAIT, CpuPolicy
from hostler.model.topology import KIB_PER_MB, spell_page_size

_MORE_PINNING = "an image may not ask for more pinning than its flavor"
_NEEDS_PINS = "it needs hw:cpu_policy=dedicated or mixed"


class Pinning(NamedTuple):
    pins: int  # how many vCPUs are pinned
    cause: Setting | None
    mask: frozenset[int] | None
    threads: ThreadPolicy
    emulator: EmulatorPolicy | None

    def share_out(self, cells: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Each cell's pinned vCPUs. With no mask, the cells take turns to leave one shared."""
        if self.mask is not None:
            return [tuple(vcpu for vcpu in cell if vcpu in self.mask) for cell in cells]
        turns = sorted((turn, vcpu) for cell in cells for turn, vcpu in enumerate(cell))
        shared = {vcpu for _, vcpu in turns[: len(turns) - self.pins]}
        return [tuple(vcpu for vcpu in cell if vcpu not in shared) for cell in cells]


def pinning_of(settings: Settings) -> Pinning:
    policy, mask = _policy(settings), settings.agreed("cpu_dedicated_mask")
    emulator = settings.agreed("emulator_threads_policy")
    isolated = emulator if emulator and emulator.value is EmulatorPolicy.ISOLATE else None
    shared, dedicated = settings.agreed("VCPU", RESOURCE), settings.agreed("PCPU", RESOURCE)
    chosen = None
    if mask and not (policy and policy.value is CpuPolicy.MIXED):
        raise refusal([mask, policy], "a mask needs hw:cpu_policy=mixed")
    if policy and (shared or dedicated):
        raise refusal([policy, shared, dedicated], "give a CPU policy or CPU resources, not both")
    if shared or dedicated:
        count = _count_resources(settings.vcpus, shared, dedicated, isolated)
    elif policy and policy.value is CpuPolicy.MIXED:
        realtime = realtime_mask(settings)
        if mask and realtime:
            raise refusal([policy, mask, realtime], "give one of the two masks, not both")
        chosen = _masked(settings.vcpus, policy, mask or realtime)
        count, own = len(chosen), settings.pair("cpu_realtime_mask")[0]
        if realtime and own and count > len(own.value.among(settings.vcpus)):
            raise refusal([own, realtime], _MORE_PINNING)
    else:
        count = settings.vcpus if policy and policy.value is CpuPolicy.DEDICATED else 0
    threads = _thread_policy(settings)
    for dependent in (threads, isolated):
        if dependent and not count:
            raise refusal([dependent, policy], _NEEDS_PINS)
    return Pinning(
        count,
        policy or dedicated,
        chosen,
        threads.value if threads else ThreadPolicy.PREFER,
        emulator.value if emulator else None,
    )


def _policy(settings: Settings) -> Setting | None:
    flavor, image = settings.pair("cpu_policy")
    order = list(CpuPolicy)
    if flavor and image and order.index(image.value) > order.index(flavor.value):
        raise refusal([flavor, image], _MORE_PINNING)
    return flavor or image


def _masked(vcpus: int, policy: Setting, mask: Setting | None) -> frozenset[int]:
    if mask is None:
        raise refusal([policy], "it needs hw:cpu_dedicated_mask")
    if max(mask.value.included | mask.value.excluded) >= vcpus:
        raise refusal([mask], f"the flavor's last vCPU is number {vcpus - 1}")
    chosen: frozenset[int] = mask.value.among(min(vcpus, MOST_VCPUS + 1))
    if not 0 < len(chosen) < vcpus:
        raise refusal([policy, mask], "the mask must name some of the vCPUs, and not all")
    return chosen


def _count_resources(
    vcpus: int, shared: Setting | None, dedicated: Setting | None, isolated: Setting | None
) -> int:
    pinned: int = dedicated.value if dedicated else 0
    if not pinned and not shared:
        return 0
    emulator = isolated if pinned else None
    pinned -= bool(emulator)
    if pinned + (shared.value if shared else 0) != vcpus:
        needed = f"{vcpus + 1}: the flavor's vCPUs and one for the emulator"
        raise refusal(
            [shared, dedicated, emulator],
            f"VCPU and PCPU must add up to {needed if emulator else f'the {vcpus} vCPUs'}",
        )
    return pinned


def _thread_policy(settings: Settings) -> Setting | None:
    flavor, image = settings.pair("cpu_thread_policy")
    if flavor and flavor.value is not ThreadPolicy.PREFER:
        policy = settings.agreed("cpu_thread_policy")
    else:
        policy = image or flavor
    if policy and (trait := settings.agreed("HW_CPU_HYPERTHREADING", TRAIT)):
        raise refusal([policy, trait], "give a thread policy or this trait, not both")
    return policy


_Shape = tuple[int, int, int]


def cpu_topology_of(settings: Settings, numa: NumaNeeds | None) -> CpuTopology | None:
    asked = [settings.agreed(f"cpu_{dimension}") for dimension in DIMENSIONS]
    limits = [_limit(settings, dimension) for dimension in DIMENSIONS]
    paired = numa is not None and _pairs_up(numa)
    if not (paired or any(asked) or any(limits)):
        return None
    if settings.vcpus > MOST_VCPUS:
        raise refusal(asked + limits, f"a guest with a topology has at most {MOST_VCPUS} vCPUs")
    for size, limit in zip(asked, limits, strict=True):
        if size and limit and size.value > limit.value:
            raise refusal([size, limit], "the number is above the limit")
    allowed = [
        shape for shape in _shapes(settings.vcpus) if all(map(_allows, shape, asked, limits))
    ]
    if not allowed:
        raise refusal(
            asked + limits,
            f"no such sockets, cores and threads multiply to the flavor's {settings.vcpus} vCPUs",
        )
    return CpuTopology(*max(allowed, key=lambda shape: (paired and shape[2] == 2, shape)))


def _limit(settings: Settings, dimension: str) -> Setting | None:
    flavor, image = settings.pair(f"cpu_max_{dimension}")
    if flavor and image and image.value > flavor.value:
        raise refusal([flavor, image], "an image may lower the flavor's limit, but not raise it")
    return image or flavor


def _pairs_up(numa: NumaNeeds) -> bool:
    """Whether the guest asks for siblings, and no pair 2n, 2n+1 would be split by cell or pin."""
    return numa.threads is ThreadPolicy.REQUIRE and all(
        {vcpu ^ 1 for vcpu in vcpus} == set(vcpus)
        for cell in numa.cells
        for vcpus in (cell.vcpus, cell.pinned)
    )


def _shapes(vcpus: int) -> Iterator[_Shape]:
    divisors = [number for number in range(1, vcpus + 1) if vcpus % number == 0]
    for sockets in divisors:
        for cores in divisors:
            if vcpus % (sockets * cores) == 0:
                yield sockets, cores, vcpus // (sockets * cores)


def _allows(size: int, asked: Setting | None, limit: Setting | None) -> bool:
    return (asked is None or size == asked.value) and size <= (limit.value if limit else inf)


_Layout = tuple[list[tuple[int, ...]], list[int]]  # each cell's vCPUs, and its MiB


def numa_of(settings: Settings) -> NumaNeeds | None:
    pinning, pages = pinning_of(settings), _page_size(settings)
    nodes = _from_one_source(settings, "numa_nodes")
    by_hand = {
        name: setting
        for name in settings.family(HARDWARE)
        if name.startswith(("numa_cpus.", "numa_mem."))
        and (setting := _from_one_source(settings, name))
    }
    if by_hand and not nodes:
        raise refusal(by_hand.values(), "hw:numa_nodes must say how many cells there are")
    if not (nodes or pages or pinning.pins):
        return None
    if settings.vcpus > MOST_VCPUS:
        raise refusal(
            [nodes, pages, pinning.cause], f"a guest with cells has at most {MOST_VCPUS} vCPUs"
        )
    vcpus, memory = (
        _as_given(settings, nodes, by_hand) if nodes and by_hand else _even(settings, nodes)
    )
    if pages and isinstance(pages.value, int):
        for memory_mb in memory:
            if memory_mb * KIB_PER_MB % pages.value:
                raise refusal(
                    [pages, nodes],
                    f"a cell's {memory_mb} MiB of memory is not a whole number of "
                    f"{spell_page_size(pages.value)} pages",
                )
    return NumaNeeds(
        cells=tuple(map(GuestCell, vcpus, memory, pinning.share_out(vcpus))),
        pages=pages.value if pages else None,
        threads=pinning.threads,
        emulator=pinning.emulator,
    )


def _page_size(settings: Settings) -> Setting | None:
    flavor, image = settings.pair("mem_page_size")
    if image and not (flavor and flavor.value in (PageChoice.LARGE, PageChoice.ANY, image.value)):
        raise refusal(
            [flavor, image],
            "an image may choose only if hw:mem_page_size is large or any",
        )
    return image or flavor


def _from_one_source(settings: Settings, name: str) -> Setting | None:
    flavor, image = settings.pair(name)
    if flavor and image:
        raise refusal([flavor, image], "the flavor or the image may set this, not both")
    return flavor or image


def _even(settings: Settings, nodes: Setting | None) -> _Layout:
    count = nodes.value if nodes else 1
    if settings.vcpus % count or settings.memory_mb % count:
        raise refusal(
            [nodes],
            f"{settings.vcpus} vCPUs and {settings.memory_mb} MiB do not divide evenly among "
            f"{count} cells; give hw:numa_cpus.N and hw:numa_mem.N for each",
        )
    each = settings.vcpus // count
    vcpus = [tuple(range(first, first + each)) for first in range(0, settings.vcpus, each)]
    return vcpus, [settings.memory_mb // count] * count


def _as_given(settings: Settings, nodes: Setting, given: dict[str, Setting]) -> _Layout:
    cells = range(nodes.value)
    wanted = [f"numa_{part}.{cell}" for cell in cells for part in ("cpus", "mem")]
    if stray := [setting for name, setting in given.items() if name not in wanted]:
        raise refusal([nodes, *stray], f"the last cell is number {cells[-1]}")
    if missing := [name for name in wanted if name not in given]:
        raise refusal([nodes, *given.values()], f"hw:{missing[0]} must be given too")
    masks = [given[f"numa_cpus.{cell}"] for cell in cells]
    sizes = [given[f"numa_mem.{cell}"] for cell in cells]
    vcpus = [tuple(sorted(mask.value.among(settings.vcpus))) for mask in masks]
    for mask, cell in zip(masks, vcpus, strict=True):
        if not cell:
            raise refusal([mask], "a cell needs at least one vCPU")
        if cell[-1] >= settings.vcpus:
            raise refusal([mask], f"the flavor's last vCPU is number {settings.vcpus - 1}")
    uses = Counter(vcpu for cell in vcpus for vcpu in cell)
    for vcpu in range(settings.vcpus):
        if uses[vcpu] != 1:
            raise refusal(masks, f"vCPU {vcpu} must be in one cell, and is in {uses[vcpu]}")
    memory = [size.value for size in sizes]
    if sum(memory) != settings.memory_mb:
        raise refusal(
            sizes, f"they add up to {sum(memory)} MiB, and the flavor has {settings.memory_mb}"
        )
    return vcpus, memory
