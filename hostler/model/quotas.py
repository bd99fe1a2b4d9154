"""Quotas."""

from collections.abc import Mapping
from operator import add, sub

from msgspec import Struct
from msgspec.structs import asdict, astuple

from hostler.model.errors import OverQuota
from hostler.model.flavors import Flavor

UNLIMITED = -1

Limits = Mapping[str, int]


class Usage(Struct, frozen=True):
    """What counts against quotas. A field has its quota's name, and needs no column.

    A new one needs an option in `[quota]`, and the audit must add it up for itself.
    """

    instances: int = 0
    cores: int = 0
    ram: int = 0
    disk: int = 0

    @classmethod
    def of(cls, flavor: Flavor) -> "Usage":
        """Of one server."""
        return cls(1, flavor.vcpus, flavor.memory_mb, flavor.disk_gb)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(sub, astuple(self), astuple(other)))

    def growth_over(self, old: "Usage") -> "Usage":
        return Usage(*(max(0, more) for more in astuple(self - old)))

    def plus(self, flavor: Flavor, count: int) -> "Usage":
        return self + Usage(*(count * each for each in astuple(Usage.of(flavor))))

    def items(self) -> list[tuple[str, int]]:
        """By quota, the amounts that are not 0."""
        return [(name, amount) for name, amount in asdict(self).items() if amount]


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
