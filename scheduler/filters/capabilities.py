"""`capabilities:PATH`: an attribute of the host must meet a condition."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hostler.model.allocations import MILLI
from hostler.model.specs.conditions import Value, matches
from scheduler.filters.base import BEYOND_ANY_HOST
from scheduler.fleet.columns import Platform
from scheduler.rules import CPU, DISK, MEMORY, Filter, Hosts, Ints, Mask, Outlook, Reason, Request

_OF_PLATFORM: dict[str, Callable[[Platform], Value]] = {
    "hypervisor_type": lambda platform: platform.hypervisor_type,
    "hypervisor_version": lambda platform: platform.hypervisor_version,
    "cpu_info:arch": lambda platform: platform.architecture,
    "cpu_info:model": lambda platform: platform.cpu_info.model,
    "cpu_info:vendor": lambda platform: platform.cpu_info.vendor,
    "cpu_info:features": lambda platform: platform.cpu_info.features,
}
_NAMES = ("host", "hypervisor_hostname", "nodename")
_INVENTORY_FIELDS = {
    "host_ip": "address",
    "vcpus_total": "vcpus",
    "total_usable_ram_mb": "memory_mb",
    "total_usable_disk_gb": "disk_gb",
    "cpu_allocation_ratio": "cpu_allocation_ratio",
    "ram_allocation_ratio": "ram_allocation_ratio",
    "disk_allocation_ratio": "disk_allocation_ratio",
}
_OF_LOAD: dict[str, Callable[[Hosts], Ints]] = {
    "vcpus_used": lambda hosts: (hosts.whole(CPU) - hosts.spare(CPU)) // MILLI,
    "free_ram_mb": lambda hosts: hosts.free(MEMORY),
    "free_disk_mb": lambda hosts: hosts.within_pool(hosts.free(DISK)),
    "disk_mb_used": lambda hosts: hosts.capacity(DISK) - hosts.within_pool(hosts.free(DISK)),
    "num_instances": Hosts.claims,
    "failed_builds": Hosts.failed_builds,
}


class CapabilitiesFilter(Filter):
    shape_only = reads_pools = True
    order = 55

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.capabilities)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        passing: Mask = self.shortfall(hosts, request) == 0
        return passing

    def shortfall(self, hosts: Hosts, request: Request) -> Ints:
        unmet = np.zeros(len(hosts), np.int64)
        for path, condition in request.shape.needs.capabilities:
            unmet += ~_meet(hosts, path, condition)
        return unmet

    def room(self, hosts: Hosts, request: Request) -> Ints:
        room = np.full(len(hosts), BEYOND_ANY_HOST)
        for path, condition in request.shape.needs.capabilities:
            if step := _steps(request).get(path):
                starts, which = np.unique(_OF_LOAD[path](hosts), return_inverse=True)
                counts = [_steps_within(start, step, condition) for start in starts.tolist()]
                room = np.minimum(room, np.array(counts, np.int64)[which])
        return room

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        return [
            _reason(host, path, condition)
            for path, condition in request.shape.needs.capabilities
            if not _meet(host, path, condition)[0]
        ]


def _meet(hosts: Hosts, path: str, condition: str) -> Mask:
    if read := _OF_PLATFORM.get(path):
        return hosts.platforms().test(lambda platform: _meets(read(platform), condition))
    values = _values(hosts, path)
    verdicts = {value: _meets(value, condition) for value in set(values)}
    return np.array([verdicts[value] for value in values], np.bool_)


def _meets(value: Value, condition: str) -> bool:
    return value not in ("", ()) and matches(value, condition)


def _values(hosts: Hosts, path: str) -> Sequence[Any]:
    """An empty value stands for an attribute that the host does not report."""
    positions = range(len(hosts))
    if path in _OF_PLATFORM:
        return [_OF_PLATFORM[path](hosts.platforms()[at]) for at in positions]
    if path in _OF_LOAD:
        return list(_OF_LOAD[path](hosts).tolist())
    if path in _INVENTORY_FIELDS:
        return [getattr(hosts.inventory(at), _INVENTORY_FIELDS[path]) for at in positions]
    return [hosts.name(at) if path in _NAMES else "" for at in positions]


def _steps(request: Request) -> dict[str, int]:
    """What one claim adds to each attribute, where that is known before the host is."""
    amounts = request.shape.amounts
    steps = {"num_instances": 1, "free_disk_mb": -amounts.disk_mb, "disk_mb_used": amounts.disk_mb}
    if request.shape.needs.numa is None:
        steps |= {"vcpus_used": amounts.cpu_milli // MILLI, "free_ram_mb": -amounts.memory_mb}
    return steps


def _steps_within(start: int, step: int, condition: str) -> int:
    """A number of claims after which the condition fails: the least, if it is a bound."""
    counts = range(BEYOND_ANY_HOST)
    return bisect_left(counts, True, key=lambda count: not matches(start + count * step, condition))


def _reason(host: Hosts, path: str, condition: str) -> Reason:
    value, need = _values(host, path)[0], f"{path}={condition}"
    if value in ("", ()):
        wants, has = f"the capability {path}", "does not report it"
        return Reason("capability-missing", need, "none", Outlook.NEVER, wants, has)
    supply = " ".join(value) if isinstance(value, tuple) else value
    outlook = Outlook.NOT_NOW if path in _OF_LOAD else Outlook.NEVER
    wants, has = f"its flavor's value of the capability {path}", "has a different value"
    return Reason("capability-differs", need, supply, outlook, wants, has)
