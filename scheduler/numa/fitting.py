"""Chooses the cells, CPUs and pages of one guest on one host."""

from hostler.model.hosts import Inventory
from hostler.model.needs import EmulatorPolicy, NumaNeeds
from hostler.model.topology import CellFit, Fit, HostUsage
from scheduler.numa.guests import Guest, guest_of
from scheduler.numa.layout import CellLayout, Layout, PageKind, layout_of
from scheduler.numa.matching import match
from scheduler.numa.pinning import pin
from scheduler.numa.supply import CpuSupply, cpu_supply, memory_supply


def fit_guest(
    needs: NumaNeeds, inventory: Inventory, held: HostUsage, free_memory_mb: int, pack: bool
) -> Fit | None:
    """None only if there is no fit. `free_memory_mb` is the whole host's ordinary memory."""
    guest, layout = guest_of(needs), layout_of(inventory)
    if len(guest.cells) > len(layout.cells):
        return None
    cpus = [cpu_supply(cell, held) for cell in layout.cells]
    for kind in guest.usable(layout.page_kinds):
        if kind.huge or guest.memory_mb <= free_memory_mb:
            memory = [memory_supply(c, held, kind)[guest.memory_measure] for c in layout.cells]
            if chosen := _choose_cells(guest, cpus, memory, pack):
                return _fit(needs, layout, [layout.cells[at] for at in chosen], kind, held)
    return None


def _choose_cells(
    guest: Guest, cpus: list[CpuSupply], memory: list[int], pack: bool
) -> list[int] | None:
    """For each guest cell, its host cell's position."""
    options = {}
    for need in guest.kinds:
        spare = {
            at: (cpu.dedicated if need.dedicated else cpu.shared_in_all, memory[at])
            for at, cpu in enumerate(cpus)
            if cpu[need.pin_measure] >= need.dedicated
            and cpu.shared >= need.shared
            and memory[at] >= need.memory_mb
        }
        if not spare:
            return None
        options[need] = sorted(spare, key=spare.__getitem__, reverse=not pack)
    found = match([options[need] for need in guest.cells])
    return [found[number] for number in sorted(found)] if len(found) == len(guest.cells) else None


def _fit(
    needs: NumaNeeds, layout: Layout, chosen: list[CellLayout], kind: PageKind, held: HostUsage
) -> Fit:
    cells: list[CellFit] = []
    idle: list[int] = []
    emulator = list(layout.shared) if needs.emulator is EmulatorPolicy.SHARE else []
    for cell, need, host_cell in zip(needs.cells, guest_of(needs).cells, chosen, strict=True):
        pins = pin(need, needs.threads, host_cell, held.cpus)
        pairs = tuple(zip(cell.pinned, pins.cpus, strict=True))
        shared = host_cell.shared if need.shared else ()
        cells.append(CellFit(host_cell.id, cell.vcpus, cell.memory_mb, pairs, shared))
        idle += pins.idle
        emulator += pins.emulator
    return Fit(
        cells=tuple(cells),
        page_kib=kind.size_kib,
        huge=kind.huge,
        idle_cpus=tuple(sorted(idle)),
        emulator_cpus=tuple(emulator),
        emulator_isolated=needs.emulator is EmulatorPolicy.ISOLATE,
    )
