"""A guest's NUMA cells and its pages."""

from collections import Counter

from hostler.model.needs import GuestCell, NumaNeeds, PageChoice
from hostler.model.specs.pinning import pinning_of
from hostler.model.specs.settings import Setting, Settings, refusal
from hostler.model.specs.values import MOST_VCPUS
from hostler.model.specs.vocabulary import HARDWARE
from hostler.model.topology import KIB_PER_MB, spell_page_size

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
