"""Picks the dedicated CPUs in a host cell that is known to have enough."""

from typing import NamedTuple

from hostler.model.needs import ThreadPolicy
from scheduler.numa.guests import CellNeed
from scheduler.numa.layout import CellLayout


class Pins(NamedTuple):
    cpus: list[int]  # in the order of the vCPUs
    idle: list[int]
    emulator: list[int]


class _FreeCore(NamedTuple):
    cpus: list[int]  # shrinks as they are taken
    threads: int

    @property
    def whole(self) -> bool:
        return len(self.cpus) == self.threads


def pin(need: CellNeed, policy: ThreadPolicy, cell: CellLayout, taken: frozenset[int]) -> Pins:
    pins = Pins([], [], [])
    if not need.dedicated:
        return pins
    cores = [
        _FreeCore([cpu for cpu in cpus if cpu not in taken], threads)
        for cpus, threads in cell.cores
    ]
    if policy is ThreadPolicy.ISOLATE:
        whole = sorted((core for core in cores if core.whole), key=lambda core: core.threads)
        for core in whole[: need.pinned]:
            pins.cpus.extend(_take(core, 1))
            pins.idle.extend(_take(core, core.threads))
    else:
        least = 2 if policy is ThreadPolicy.REQUIRE else 1
        pins.cpus.extend(_fill([core for core in cores if len(core.cpus) >= least], need.pinned))
    if need.emulator:
        left = (core for core in cores if core.cpus)
        pins.emulator.extend(_take(min(left, key=lambda core: (core.whole, len(core.cpus))), 1))
    return pins


def _fill(cores: list[_FreeCore], count: int) -> list[int]:
    """Whole cores while they can be filled, then broken ones; a whole one is broken last."""
    cpus: list[int] = []
    cores = sorted(cores, key=lambda core: -len(core.cpus))
    for core in cores:
        if core.threads <= count - len(cpus) and core.whole:
            cpus += _take(core, core.threads)
    broken = [core for core in cores if core.cpus and not core.whole]
    spare = sorted((core for core in cores if core.whole), key=lambda core: core.threads)
    for core in (*broken, *spare):
        if len(cpus) == count:
            break
        cpus += _take(core, count - len(cpus))
    return cpus


def _take(core: _FreeCore, most: int) -> list[int]:
    cpus = core.cpus[:most]
    del core.cpus[:most]
    return cpus
