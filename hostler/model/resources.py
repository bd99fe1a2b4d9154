"""The amounts that a host offers and a claim takes."""

from msgspec import Struct

from hostler.model.fits import Fit

MILLI = 1000
MB_PER_GB = 1024


class Amounts(Struct, frozen=True):
    """CPU is in thousandths, since a guest may ask for a share of one. Sizes are MiB."""

    cpu_milli: int = 0
    memory_mb: int = 0
    disk_mb: int = 0

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(
            self.cpu_milli + other.cpu_milli,
            self.memory_mb + other.memory_mb,
            self.disk_mb + other.disk_mb,
        )


class Claim(Struct, frozen=True):
    """What one server holds on one host. Only a write ends it, never the clock."""

    server_id: str
    host: str
    amounts: Amounts  # pinned CPUs and huge pages are in the fit, and not here
    fit: Fit | None = None
    resources: tuple[tuple[str, int], ...] = ()
