"""What a host must have: labels, traits, networks, an architecture and a hypervisor."""

from collections.abc import Iterator

from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks
from hostler.model.networking.networks import PHYSNET, NetworkType
from hostler.model.specs.conditions import in_version_range, matches, spell_version
from scheduler.filters.base import FacetFilter
from scheduler.fleet.columns import Platform
from scheduler.rules import Filter, Hosts, Labels, Outlook, Reason, Request

_USUAL_NAMES = {
    **dict.fromkeys(("amd64", "x64", "x86-64"), "x86_64"),
    **dict.fromkeys(("i386", "i486", "i586", "x86", "x86_32", "x86_32p"), "i686"),
    "arm64": "aarch64",
    "ppc64el": "ppc64le",
    "kvm": "qemu",  # libvirt calls a KVM host's hypervisor QEMU
}
_ALSO_RUNS = {"x86_64": "i686", "simulated": "qemu"}


class AggregateLabelsFilter(FacetFilter[Labels]):
    """`aggregate_instance_extra_specs:KEY`: some value of the host's aggregates must match."""

    order = 40
    facet = staticmethod(Hosts.labels)

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.labels)

    def unmet(self, labels: Labels, request: Request) -> Iterator[Reason]:
        for key, condition in request.shape.needs.labels:
            need, values = f"{key}={condition}", labels.get(key)
            if values is None:
                wants, has = f"the aggregate key {key}", "is in no aggregate that has it"
                yield Reason("label-missing", need, "none", Outlook.NEVER, wants, has)
            elif not any(matches(value, condition) for value in values):
                wants = f"its flavor's value of the aggregate key {key}"
                has = "has a different value"
                yield Reason("label-differs", need, ",".join(values), Outlook.NEVER, wants, has)


class TraitsFilter(FacetFilter[frozenset[str]]):
    """A host must have every trait that is required, and none that is forbidden."""

    order = 45
    facet = staticmethod(Hosts.traits)

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.traits or request.shape.needs.forbidden_traits)

    def unmet(self, traits: frozenset[str], request: Request) -> Iterator[Reason]:
        for trait in request.shape.needs.traits:
            if trait not in traits:
                wants = f"the trait {trait}"
                yield Reason("trait-missing", trait, "none", Outlook.NEVER, wants, "lacks it")
        for trait in request.shape.needs.forbidden_traits:
            if trait in traits:
                need, wants = f"no {trait}", f"a host without the trait {trait}"
                yield Reason("trait-forbidden", need, trait, Outlook.NEVER, wants, "has it")


class NetworksFilter(FacetFilter[tuple[str, ...] | None]):
    """A host must reach the segment of every network that the server joins."""

    order = 47
    facet = staticmethod(Hosts.networks)

    def __init__(self, conf: ConfigOpts) -> None:
        self._names = {network.id: network.name for network in declared_networks(conf)}

    def applies(self, request: Request) -> bool:
        return bool(request.shape.networks)

    def unmet(self, present: tuple[str, ...] | None, request: Request) -> Iterator[Reason]:
        for segment in request.shape.networks:
            if present is not None and segment not in present:
                name, wants = self._in_words(segment)
                yield Reason("network-missing", name, "none", Outlook.NEVER, wants, "lacks it")

    def _in_words(self, segment: str) -> tuple[str, str]:
        if segment == NetworkType.GENEVE:
            return "OVN", "OVN for a project's network"
        if segment.startswith(PHYSNET):
            name = segment.removeprefix(PHYSNET)
            return name, f"the physical network {name}"
        name = self._names.get(segment, segment)
        return name, f"the network {name}"


class ImagePropertiesFilter(FacetFilter[Platform]):
    """A host must have the architecture and the hypervisor that the image asks for."""

    order = 50
    facet = staticmethod(Hosts.platforms)
    shortfall = Filter.shortfall  # no host is nearer than another

    def applies(self, request: Request) -> bool:
        needs = request.shape.needs
        return bool(needs.architecture or needs.hypervisor_type or needs.hypervisor_version)

    def unmet(self, platform: Platform, request: Request) -> Iterator[Reason]:
        needs = request.shape.needs
        if (need := needs.architecture) and not _runs(platform.architecture, need):
            yield _reason("architecture", need, platform.architecture)
        if (need := needs.hypervisor_type) and not _runs(platform.hypervisor_type, need):
            yield _reason("hypervisor", need, platform.hypervisor_type)
        version = platform.hypervisor_version
        if (need := needs.hypervisor_version) and not in_version_range(version, need):
            yield _reason("hypervisor version", need, spell_version(version))


def _runs(offered: str, needed: str) -> bool:
    return _usual(needed) in (_usual(offered), _ALSO_RUNS.get(_usual(offered)))


def _usual(name: str) -> str:
    return _USUAL_NAMES.get(name.lower(), name.lower())


def _reason(what: str, need: str, supply: str) -> Reason:
    code, wants = f"other-{what.replace(' ', '-')}", f"the {what} {need} for its image"
    return Reason(code, need, supply, Outlook.NEVER, wants, "has another")
