"""Quotas."""

from collections.abc import Mapping

from msgspec import Struct

from hostler.model.errors import OverQuota
from hostler.model.flavors import Flavor

UNLIMITED = -1

Limits = Mapping[str, int]


class Usage(Struct, frozen=True):
    """What a project's servers count against its quotas. The fields bear the quotas' names."""

    instances: int = 0
    cores: int = 0
    ram: int = 0

    def plus(self, flavor: Flavor, count: int) -> "Usage":
        return Usage(
            self.instances + count,
            self.cores + count * flavor.vcpus,
            self.ram + count * flavor.memory_mb,
        )


def allowance(limits: Limits, name: str, used: int, each: int, least: int, most: int) -> int:
    """How many items, from `least` to `most`, fit in a quota. Raises if too few do."""
    limit = limits[name]
    if limit == UNLIMITED:
        return most
    if used + least * each > limit:
        raise OverQuota(
            f"Quota exceeded for {name}: {least * each} requested, "
            f"and {used} of {limit} already in use."
        )
    return min(most, (limit - used) // each)
