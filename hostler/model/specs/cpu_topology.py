"""The sockets, cores and threads that a guest sees. They do not bear on where it goes."""

from collections.abc import Iterator
from math import inf

from hostler.model.needs import CpuTopology, NumaNeeds, ThreadPolicy
from hostler.model.specs.settings import Setting, Settings, refusal
from hostler.model.specs.values import MOST_VCPUS
from hostler.model.specs.vocabulary import DIMENSIONS

_Shape = tuple[int, int, int]


def cpu_topology_of(settings: Settings, numa: NumaNeeds | None) -> CpuTopology | None:
    wishes = [settings.agreed(f"cpu_{dimension}") for dimension in DIMENSIONS]
    limits = [_limit(settings, dimension) for dimension in DIMENSIONS]
    paired = numa is not None and _pairs_up(numa)
    if not (paired or any(wishes) or any(limits)):
        return None
    if settings.vcpus > MOST_VCPUS:
        raise refusal(wishes + limits, f"a guest with a topology has at most {MOST_VCPUS} vCPUs")
    for wish, limit in zip(wishes, limits, strict=True):
        if wish and limit and wish.value > limit.value:
            raise refusal([wish, limit], "the wish is above the limit")
    allowed = [
        shape for shape in _shapes(settings.vcpus) if all(map(_allows, shape, wishes, limits))
    ]
    if not allowed:
        raise refusal(
            wishes + limits,
            f"no such sockets, cores and threads multiply to the flavor's {settings.vcpus} vCPUs",
        )
    return CpuTopology(*max(allowed, key=lambda shape: (paired and shape[2] == 2, shape)))


def _limit(settings: Settings, dimension: str) -> Setting | None:
    flavor, image = settings.pair(f"cpu_max_{dimension}")
    if flavor and image and image.value > flavor.value:
        raise refusal([flavor, image], "an image may lower the flavor's limit, but not raise it")
    return image or flavor


def _pairs_up(numa: NumaNeeds) -> bool:
    """Whether the guest asks for siblings, and no pair 2n, 2n+1 would be split by cell or pin."""
    return numa.threads is ThreadPolicy.REQUIRE and all(
        {vcpu ^ 1 for vcpu in vcpus} == set(vcpus)
        for cell in numa.cells
        for vcpus in (cell.vcpus, cell.pinned)
    )


def _shapes(vcpus: int) -> Iterator[_Shape]:
    divisors = [number for number in range(1, vcpus + 1) if vcpus % number == 0]
    for sockets in divisors:
        for cores in divisors:
            if vcpus % (sockets * cores) == 0:
                yield sockets, cores, vcpus // (sockets * cores)


def _allows(size: int, wish: Setting | None, limit: Setting | None) -> bool:
    return (wish is None or size == wish.value) and size <= (limit.value if limit else inf)
