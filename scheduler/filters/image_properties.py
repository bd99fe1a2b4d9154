"""A host must have the architecture and the hypervisor that the image asks for."""

from collections.abc import Iterator

from hostler.model.specs.conditions import in_version_range, spell_version
from scheduler.filters.base import FacetFilter
from scheduler.fleet.columns import Facet, Platform
from scheduler.rules import Filter, Hosts, Outlook, Reason, Request

_USUAL_NAMES = {
    **dict.fromkeys(("amd64", "x64", "x86-64"), "x86_64"),
    **dict.fromkeys(("i386", "i486", "i586", "x86", "x86_32", "x86_32p"), "i686"),
    "arm64": "aarch64",
    "ppc64el": "ppc64le",
    "kvm": "qemu",  # libvirt calls a KVM host's hypervisor QEMU
}
_ALSO_RUNS = {"x86_64": "i686"}


class ImagePropertiesFilter(FacetFilter[Platform]):
    order = 50
    shortfall = Filter.shortfall  # no host is nearer than another

    def applies(self, request: Request) -> bool:
        needs = request.shape.needs
        return bool(needs.architecture or needs.hypervisor_type or needs.hypervisor_version)

    def facet(self, hosts: Hosts) -> Facet[Platform]:
        return hosts.platforms()

    def unmet(self, platform: Platform, request: Request) -> Iterator[Reason]:
        needs, native = request.shape.needs, _usual(platform.architecture)
        if (need := needs.architecture) and _usual(need) not in (native, _ALSO_RUNS.get(native)):
            yield _reason("architecture", need, platform.architecture)
        if (need := needs.hypervisor_type) and _usual(need) != _usual(platform.hypervisor_type):
            yield _reason("hypervisor", need, platform.hypervisor_type)
        version = platform.hypervisor_version
        if (need := needs.hypervisor_version) and not in_version_range(version, need):
            yield _reason("hypervisor version", need, spell_version(version))


def _usual(name: str) -> str:
    return _USUAL_NAMES.get(name.lower(), name.lower())


def _reason(what: str, need: str, supply: str) -> Reason:
    code, wants = f"other-{what.replace(' ', '-')}", f"the {what} {need} for its image"
    return Reason(code, need, supply, Outlook.NEVER, wants, "has another")
