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


def tighter(of_project: Limits, of_user: Limits) -> Limits:
    """Has the project's keys."""
    return {
        name: min({limit, of_user.get(name, UNLIMITED)} - {UNLIMITED}, default=UNLIMITED)
        for name, limit in of_project.items()
    }


def allowance(
    limits: Limits, name: str, used: int, each: int, least: int, most: int, by_user: bool = False
) -> int:
    """How many items, from `least` to `most`, fit in a quota. Raises if too few do."""
    limit = limits.get(name, UNLIMITED) if by_user else limits[name]
    if limit == UNLIMITED:
        return most
    if used + least * each > limit:
        whose = " (this user's limit)" if by_user else ""
        raise OverQuota(
            f"Quota exceeded for {name}{whose}: {least * each} requested, "
            f"and {used} of {limit} already in use."
        )
    return min(most, (limit - used) // each)
