"""What domains that are not Hostler's take from the host."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from msgspec import Struct
from msgspec.structs import replace

from hostler.conf.cpu_sets import parse_cpu_set
from hostler.model.allocations import MILLI
from hostler.model.hosts import Inventory
from hostler.model.topology import KIB_PER_MB, Cell

_USUAL_HUGE_KIB = 2048


class Memory(Struct, frozen=True):
    kib: int
    page_kib: int | None  # None for ordinary pages
    cells: tuple[int, ...]  # where it is bound; if nowhere, it may be in any


class Use(Struct, frozen=True):
    """One domain's."""

    vcpus: tuple[tuple[int, ...], ...]  # the CPUs that each is pinned to, if any
    other_cpus: tuple[int, ...]  # those that its other threads are pinned to
    memory: tuple[Memory, ...]


def use_of(domain: Element) -> Use:
    """libvirt gives every size in KiB."""
    vcpu = domain.find("vcpu")
    count = 1 if vcpu is None else int(vcpu.get("current") or vcpu.text or 1)
    pins = {int(pin.attrib["vcpu"]): _set(pin, "cpuset") for pin in domain.iter("vcpupin")}
    others = (*domain.iter("emulatorpin"), *domain.iter("iothreadpin"))
    return Use(
        tuple(pins.get(number, _set(vcpu, "cpuset")) for number in range(count)),
        tuple(cpu for pin in others for cpu in _set(pin, "cpuset")),
        tuple(_memory(domain)),
    )


def without(inventory: Inventory, uses: Iterable[Use], disk_mb: int) -> Inventory:
    uses = list(uses)
    vcpus = [cpus for use in uses for cpus in use.vcpus]
    memory = [each for use in uses for each in use.memory]
    dedicated = set(inventory.cpu_dedicated_set)
    taken = dedicated & set().union(*vcpus, *(use.other_cpus for use in uses))
    sharing = sum(not (cpus and dedicated.issuperset(cpus)) for cpus in vcpus)
    ordinary_mb = math.ceil(sum(each.kib for each in memory if not each.page_kib) / KIB_PER_MB)
    total = inventory.total
    return replace(
        inventory,
        vcpus=inventory.vcpus - len(taken),
        cpu_dedicated_set=tuple(sorted(dedicated - taken)),
        cells=tuple(_cell_without(cell, memory) for cell in inventory.cells),
        reserved_host_cpus=min(
            total.cpu_milli // MILLI,
            inventory.reserved_host_cpus + math.ceil(sharing / inventory.cpu_allocation_ratio),
        ),
        reserved_host_memory_mb=min(
            total.memory_mb, inventory.reserved_host_memory_mb + ordinary_mb
        ),
        reserved_host_disk_mb=min(total.disk_mb, inventory.reserved_host_disk_mb + disk_mb),
    )


def _cell_without(cell: Cell, memory: Iterable[Memory]) -> Cell:
    """Huge pages count in each cell that they may be in: a guest cannot start if one is short."""
    kib: Counter[int] = Counter()
    for each in memory:
        if each.page_kib and (cell.id in each.cells or not each.cells):
            kib[each.page_kib] += each.kib
        elif each.cells == (cell.id,):
            kib[cell.pools[0].size_kib] += each.kib
    pools = (
        replace(p, reserved=min(p.pages, p.reserved + math.ceil(kib[p.size_kib] / p.size_kib)))
        for p in cell.pools
    )
    return replace(cell, pools=tuple(pools))


def _memory(domain: Element) -> Iterator[Memory]:
    sizes = {
        int(cell.attrib["id"]): int(cell.attrib["memory"])
        for cell in domain.findall("cpu/numa/cell")
    }
    for number, kib in (sizes or {0: int(domain.findtext("memory", "0"))}).items():
        own = domain.find(f"numatune/memnode[@cellid='{number}']")
        bound = _set(own, "nodeset") or _set(domain.find("numatune/memory"), "nodeset")
        yield Memory(kib, _page_kib(domain, number), bound)


def _page_kib(domain: Element, guest_cell: int) -> int | None:
    if (huge := domain.find("memoryBacking/hugepages")) is None:
        return None
    if not len(huge):
        return _USUAL_HUGE_KIB
    named = [page for page in huge if guest_cell in _set(page, "nodeset")]
    pages = named or [page for page in huge if "nodeset" not in page.attrib]
    return int(pages[0].attrib["size"]) if pages else None


def _set(element: Element | None, attribute: str) -> tuple[int, ...]:
    text = None if element is None else element.get(attribute)
    return parse_cpu_set(text) if text else ()
