"""Room on a host: CPU, memory, disk and custom resources."""

from typing import ClassVar

import numpy as np
from msgspec.structs import astuple

from hostler.model.allocations import MILLI
from scheduler.rules import (
    CPU,
    DISK,
    MEMORY,
    Filter,
    Hosts,
    Ints,
    Mask,
    Outlook,
    Reason,
    Request,
    Scores,
)


class ResourceFilter(Filter):
    """A server must fit in what is free, and may never ask for more than a host's total."""

    shape_only = True
    resource: ClassVar[int]
    code: ClassVar[str]
    of_what: ClassVar[str] = ""  # for a unit that does not say what it counts

    def in_units(self, amount: int) -> int | float:
        return amount

    def spell(self, amount: int) -> str:
        return f"{amount} MiB"

    def aside(self, host: Hosts) -> str:
        """What the host has of this resource that the server may not use."""
        return ""

    def applies(self, request: Request) -> bool:
        return self._need(request) > 0

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self._supply(hosts) >= self._need(request)

    def room(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.free(self.resource) // self._need(request)

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        # A host that is only full is nearer than any that is too small.
        need, size = self._need(request), self._size(hosts)
        return np.where(size >= need, 1 - self._supply(hosts) / need, 3 - size / need)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        need, size = self._need(request), int(self._size(host)[0])
        if need > size:
            return [self._too_small(host, need, size)]
        supply = int(self._supply(host)[0])
        has = f"has {self.spell(supply)} free"
        if booked := host.booked(0, self.resource):
            has += f" beside {self.spell(booked)} booked for leases"
        return [self._reason(host, "full", need, supply, Outlook.NOT_NOW, has)]

    def _too_small(self, host: Hosts, need: int, size: int) -> Reason:
        has = f"offers {self.spell(size)} when empty"
        return self._reason(host, "too-small", need, size, Outlook.NEVER, has)

    def _reason(
        self, host: Hosts, code: str, need: int, supply: int, outlook: Outlook, has: str
    ) -> Reason:
        figures = self.in_units(need), self.in_units(supply)
        wants = self.spell(need) + self.of_what
        return Reason(f"{self.code}-{code}", *figures, outlook, wants, has + self.aside(host))

    def _need(self, request: Request) -> int:
        need: int = astuple(request.shape.amounts)[self.resource]
        return need

    def _supply(self, hosts: Hosts) -> Ints:
        return np.minimum(hosts.free(self.resource), hosts.total(self.resource))

    def _size(self, hosts: Hosts) -> Ints:
        return np.minimum(hosts.capacity(self.resource), hosts.total(self.resource))


class CpuFilter(ResourceFilter):
    """A host must have the shared CPU that a server asks for, and one for each unpinned vCPU."""

    order = 100
    resource = CPU
    code = "cpu"

    def in_units(self, amount: int) -> int | float:
        return amount / MILLI if amount % MILLI else amount // MILLI

    def spell(self, amount: int) -> str:
        return "1 vCPU" if amount == MILLI else f"{self.in_units(amount)} vCPUs"

    def aside(self, host: Hosts) -> str:
        return " outside its dedicated CPUs" if host.inventory(0).cpu_dedicated_set else ""

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        mask = super().passes(hosts, request)
        if seen := _seen_if_unclaimed(request):
            mask &= hosts.total(CPU) >= seen
        return mask

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        usual = super().shortfall(hosts, request)
        if not (seen := _seen_if_unclaimed(request)):
            return usual
        return np.where(hosts.total(CPU) >= seen, usual, 3 - hosts.total(CPU) / seen)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        seen, total = _seen_if_unclaimed(request), int(host.total(CPU)[0])
        if seen > total:
            return [self._too_small(host, seen, total)]
        return super().reasons(host, request)


def _seen_if_unclaimed(request: Request) -> int:
    """The CPU that the guest sees, in thousandths, or 0 if it claims all of that."""
    seen = request.shape.vcpus * MILLI
    return seen if seen > request.shape.amounts.cpu_milli else 0


class MemoryFilter(ResourceFilter):
    """A host must have the ordinary memory that a server asks for."""

    order = 110
    resource = MEMORY
    code = "memory"
    of_what = " of memory"

    def aside(self, host: Hosts) -> str:
        return " outside its huge pages" if host.inventory(0).huge_mb else ""


class DiskFilter(ResourceFilter):
    """A host must have the disk that a server asks for."""

    order = 120
    resource = DISK
    code = "disk"
    of_what = " of disk"


class CustomResourcesFilter(Filter):
    """`resources:CUSTOM_X=N`: a host must have that many free, of those that it declares."""

    shape_only = True
    order = 125

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.resources)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self.room(hosts, request) > 0

    def room(self, hosts: Hosts, request: Request) -> Ints:
        each = [hosts.custom(name)[0] // need for name, need in request.shape.needs.resources]
        room: Ints = np.minimum.reduce(each)
        return room

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        # A host that is only full is nearer than any that is too small.
        total = np.zeros(len(hosts))
        for name, need in request.shape.needs.resources:
            free, declared = hosts.custom(name)
            total += np.where(declared >= need, (1 - free / need).clip(min=0), 3 - declared / need)
        return total

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        reasons = []
        for name, need in request.shape.needs.resources:
            free, declared = (int(column[0]) for column in host.custom(name))
            wants = f"{need} of {name}"
            if declared < need:
                code, has = "resource-too-small", f"declares {declared or 'none'}"
                reasons.append(Reason(code, need, declared, Outlook.NEVER, wants, has))
            elif free < need:
                has = f"has {free} free"
                if host.has_bookings(0):
                    has += ", counting what is booked for leases"
                reasons.append(Reason("resource-full", need, free, Outlook.NOT_NOW, wants, has))
        return reasons
