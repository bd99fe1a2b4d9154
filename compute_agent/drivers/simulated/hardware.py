"""The machine, CPUs and huge pages that a simulated host can give a guest."""

from collections.abc import Mapping

from compute_agent.drivers import Cell, DriverError, Fit, Inventory, Machine
from compute_agent.drivers.simulated.guest_folder import machine_of
from hostler.conf.cpu_sets import spell_cpu_set
from hostler.model.topology import KIB_PER_MB, spell_page_size


def default_machine(inventory: Inventory) -> Machine | None:
    """The last of each that the host offers. One that offers all gives its guests none."""
    if not inventory.machine_types and not inventory.cpu_models:
        return None
    return machine_of(max(inventory.machine_types or ["pc"]), max(inventory.cpu_models or [""]))


def check_machine(inventory: Inventory, machine: Machine | None) -> None:
    if machine is None:
        return
    for noun, wanted, offered in (
        ("machine type", machine.machine_type, inventory.machine_types),
        ("CPU model", machine.cpu_model, inventory.cpu_models),
    ):
        if wanted and offered is not None and wanted not in offered:
            raise DriverError(f"The host does not offer the {noun} {wanted}.")


def check_room(inventory: Inventory, fit: Fit, others: Mapping[str, Fit]) -> None:
    """`others` has the fits of the host's other guests, by server ID."""
    cells = {cell.id: cell for cell in inventory.spelt_out().cells}
    wanted = set(fit.held_cpus)
    used = wanted.union(fit.emulator_cpus, *(placed.shared_cpus for placed in fit.cells))
    if absent := used.difference(*(cell.cpus for cell in cells.values())):
        raise DriverError(f"The host has no online CPU {spell_cpu_set(absent)}.")
    for server_id, other in others.items():
        if taken := wanted.intersection(other.held_cpus):
            raise DriverError(f"Guest {server_id} already has CPU {spell_cpu_set(taken)}.")
    for placed in fit.cells:
        if placed.host_cell not in cells:
            raise DriverError(f"The host has no cell {placed.host_cell}.")
        if fit.huge:
            _check_pages(cells[placed.host_cell], fit, others)


def _check_pages(cell: Cell, fit: Fit, others: Mapping[str, Fit]) -> None:
    size = fit.page_kib
    there = sum(pool.usable for pool in cell.huge_pools if pool.size_kib == size)
    free = there - sum(_pages(other, cell) for other in others.values() if other.page_kib == size)
    if (needed := _pages(fit, cell)) > free:
        raise DriverError(
            f"Cell {cell.id} has {max(0, free)} free pages of {spell_page_size(size)}, "
            f"and the guest needs {needed}."
        )


def _pages(fit: Fit, cell: Cell) -> int:
    memory_mb = sum(placed.memory_mb for placed in fit.cells if placed.host_cell == cell.id)
    return memory_mb * KIB_PER_MB // fit.page_kib
