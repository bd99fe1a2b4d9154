"""Flavors: the sizes that servers come in."""

from msgspec import Struct

from hostler.model.allocations import MB_PER_GB, MILLI, Amounts


class Flavor(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    name: str
    vcpus: int
    memory_mb: int
    root_gb: int
    ephemeral_gb: int = 0
    swap_mb: int = 0
    cpu_milli: int | None = None  # of a lease's own flavor: what it claims, if not its vCPUs
    rxtx_factor: float = 1.0
    public: bool = True
    description: str | None = None
    extra_specs: dict[str, str] = {}

    @property
    def disk_gb(self) -> int:
        """Of all its disks, with its swap rounded up."""
        return self.root_gb + self.ephemeral_gb + (self.swap_mb + MB_PER_GB - 1) // MB_PER_GB

    @property
    def amounts(self) -> Amounts:
        disk_mb = (self.root_gb + self.ephemeral_gb) * MB_PER_GB + self.swap_mb
        return Amounts(self.cpu_milli or self.vcpus * MILLI, self.memory_mb, disk_mb)
