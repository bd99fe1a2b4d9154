"""Hosts, and the processes that serve the cloud."""

from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from hostler.model.resources import MB_PER_GB, MILLI, Amounts


class Inventory(Struct, frozen=True, kw_only=True):
    """What a host has, as its agent reports it."""

    vcpus: int
    memory_mb: int
    disk_gb: int
    cpu_allocation_ratio: float = 1.0
    ram_allocation_ratio: float = 1.0
    disk_allocation_ratio: float = 1.0
    reserved_host_cpus: int = 0
    reserved_host_memory_mb: int = 0
    reserved_host_disk_mb: int = 0
    availability_zone: str | None = None
    architecture: str = "x86_64"
    hypervisor_type: str = "simulated"
    hypervisor_version: int = 1
    address: str = "127.0.0.1"

    @property
    def total(self) -> Amounts:
        """The most that one server may ask for, whatever the ratios."""
        return Amounts(self.vcpus * MILLI, self.memory_mb, self.disk_gb * MB_PER_GB)

    @property
    def capacity(self) -> Amounts:
        """The most that all claims may add up to."""
        total = self.total
        return Amounts(
            _scaled(total.cpu_milli - self.reserved_host_cpus * MILLI, self.cpu_allocation_ratio),
            _scaled(total.memory_mb - self.reserved_host_memory_mb, self.ram_allocation_ratio),
            _scaled(total.disk_mb - self.reserved_host_disk_mb, self.disk_allocation_ratio),
        )


def _scaled(amount: int, ratio: float) -> int:
    # The ratio as it was written: in floats, 100 * 1.15 falls short of 115.
    return max(0, int(amount * Fraction(str(ratio))))


class Host(Struct, frozen=True, kw_only=True):
    """A host as the ledger holds it."""

    id: int
    uuid: str
    name: str
    agent: str
    inventory: Inventory
    capacity: Amounts
    used: Amounts = Amounts()
    claims: int = 0
    failed_builds: int = 0
    heard: bool = True  # its agent's heartbeat arrives
    forced_down: bool = False
    disabled: bool = False
    disabled_reason: str | None = None

    @property
    def up(self) -> bool:
        return self.heard and not self.forced_down


class Role(StrEnum):
    CONDUCTOR = "conductor"
    SCHEDULER = "scheduler"
    AGENT = "compute-agent"


class Process(Struct, frozen=True):
    """A service process and its last heartbeat. One agent may serve many hosts."""

    id: int
    uuid: str
    role: Role
    name: str
    last_seen: float
