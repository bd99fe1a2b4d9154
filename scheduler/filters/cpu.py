"""A host must have the CPU that a server asks for."""

from hostler.model.resources import MILLI
from scheduler.filters.resource import ResourceFilter
from scheduler.fleet import CPU
from scheduler.rules import Request


class CpuFilter(ResourceFilter):
    order = 100
    resource = CPU
    code = "cpu"

    def need(self, request: Request) -> int:
        return request.shape.amounts.cpu_milli

    def spell(self, amount: int) -> str:
        return "1 vCPU" if amount == MILLI else f"{amount / MILLI:.12g} vCPUs"
