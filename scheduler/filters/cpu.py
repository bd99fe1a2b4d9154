"""A host must have the shared CPU that a server asks for, and one for each unpinned vCPU."""

import numpy as np

from hostler.model.allocations import MILLI
from scheduler.filters.base import ResourceFilter
from scheduler.rules import CPU, Hosts, Mask, Reason, Request, Scores


class CpuFilter(ResourceFilter):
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
