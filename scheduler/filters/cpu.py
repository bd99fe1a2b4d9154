"""A host must have the shared CPU that a server asks for."""

from hostler.model.resources import MILLI
from scheduler.filters.resource import ResourceFilter
from scheduler.rules import CPU, Hosts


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
