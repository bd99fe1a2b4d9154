"""A lease's own size gets no more than some one flavor that is open to its project."""

from collections.abc import Iterator

from msgspec.structs import astuple

from hostler.model.allocations import MB_PER_GB, MILLI
from hostler.model.errors import Forbidden, Invalid
from hostler.model.flavors import Flavor
from hostler.model.images import Image
from hostler.model.needs import EmulatorPolicy, Needs, NumaNeeds, PageChoice, ThreadPolicy
from hostler.model.specs import needs_of

_NO_IMAGE = Image(id="", name=None)
_NO_CELLS = NumaNeeds(cells=())
_ORDINARY_PAGES = (None, PageChoice.SMALL, 4)


def require_within(own: Flavor, image: Image, offered: list[Flavor]) -> None:
    """An image can ask for pins and pages too, so both sizes are taken with the image."""
    needs = needs_of(own, image)
    nearest: tuple[Flavor, list[str]] | None = None
    for flavor in sorted(offered, key=lambda each: astuple(each.amounts), reverse=True):
        if (granted := _needs(flavor, image)) is None:
            continue
        if not (lacks := list(_lacks(flavor, granted, own, needs))):
            return
        if nearest is None or len(lacks) < len(nearest[1]):
            nearest = flavor, lacks
    refusal = "resources: a size may have no more than some flavor that is open to the project"
    if nearest is None:
        raise Forbidden(f"{refusal}, and there is none.")
    raise Forbidden(f"{refusal}. The nearest, {nearest[0].name}, has {', '.join(nearest[1])}.")


def _needs(flavor: Flavor, image: Image) -> Needs | None:
    """A flavor that contradicts the image still grants what it has by itself."""
    for each in (image, _NO_IMAGE):
        try:
            return needs_of(flavor, each)
        except Invalid:
            continue
    return None


def _lacks(flavor: Flavor, granted: Needs, own: Flavor, needs: Needs) -> Iterator[str]:
    has, asked = granted.numa or _NO_CELLS, needs.numa or _NO_CELLS
    resources = dict(granted.resources)
    for unit, supply, need in (
        ("vCPUs", flavor.vcpus, max(own.vcpus, own.amounts.cpu_milli / MILLI)),
        ("MiB of memory", flavor.memory_mb, own.memory_mb),
        ("GiB of disk", flavor.amounts.disk_mb // MB_PER_GB, own.root_gb),
        ("pinned CPUs", _pins(has), _pins(asked)),
        *((name, resources.get(name, 0), count) for name, count in needs.resources),
    ):
        if need > supply:
            yield f"{supply} {unit} and not {need:.15g}"
    if asked.threads is ThreadPolicy.ISOLATE and has.threads is not ThreadPolicy.ISOLATE:
        yield "no isolated cores"
    if asked.pages not in (*_ORDINARY_PAGES, has.pages):
        if has.pages in _ORDINARY_PAGES:
            yield "no huge pages"
        elif isinstance(has.pages, int):
            yield f"huge pages of {has.pages} KiB only"


def _pins(numa: NumaNeeds) -> int:
    return numa.pinned_vcpus + (numa.emulator is EmulatorPolicy.ISOLATE)
