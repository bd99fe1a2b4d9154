"""Bookings against the rules that keep servers and hosts apart, whatever room there is.

A server that has started stays where it is when a label or a trait changes, so of claims only the
zone is checked: no edit may change the zone of a host that has any.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from oslo_config.cfg import ConfigOpts

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import HostRow, Rows, ServerRow
from hostler.model.leases import LeaseState
from hostler.model.servers import Spec
from hostler.model.specs.conditions import in_version_range
from hostler.model.text.expressions import (
    Comparison,
    Figure,
    Node,
    Operation,
    Text,
    number_in,
    parse_requirements,
)

PROJECTS_KEY = "filter_tenant_id"

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SYNONYMS = (
    {"x86_64", "amd64", "x64", "x86-64"},
    {"i686", "i386", "i486", "i586", "x86", "x86_32", "x86_32p"},
    {"aarch64", "arm64"},
    {"ppc64le", "ppc64el"},
    {"qemu", "kvm"},
)


class Rules:
    def __init__(self, hosts: Mapping[str, HostRow], conf: ConfigOpts) -> None:
        self._conf, self._default_zone = conf, conf.default_availability_zone
        confining = hosts.values() if conf.scheduler.limit_tenants_to_placement_aggregate else ()
        self._confined = {project for host in confining for project in _projects_of(host)}

    def objections(self, host: HostRow, spec: Spec, project_id: str) -> Iterator[str]:
        """Each is a clause that begins with the host as "it"."""
        yield from self.other_zone(host, spec)
        yield from _lacks(host, spec)
        yield from _unmet(host, host.zone or self._default_zone, spec)
        yield from self._kept_apart(host, spec, project_id)

    def other_zone(self, host: HostRow, spec: Spec) -> Iterator[str]:
        zone = host.zone or self._default_zone
        if spec.availability_zone not in (None, zone):
            yield f"it is in the zone {zone}, and not in {spec.availability_zone}"

    def _kept_apart(self, host: HostRow, spec: Spec, project_id: str) -> Iterator[str]:
        labels, options = host.labels, self._conf.filter_scheduler
        confines_all = self._conf.scheduler.placement_aggregate_required_for_tenants
        if prefix := options.aggregate_image_properties_isolation_namespace or "":
            prefix += options.aggregate_image_properties_isolation_separator
        if projects := _projects_of(host):
            if project_id not in projects:
                yield "it is kept for other projects"
        elif confines_all or project_id in self._confined:
            yield "it is not set aside for the project"
        if spec.flavor.name not in labels.get("instance_type", [spec.flavor.name]):
            yield "it is kept for other flavors"
        for key, values in labels.items():
            family, _, trait = key.partition(":")
            if family == "trait" and "required" in values and trait not in spec.needs.traits:
                yield f"it is kept for servers that require the trait {trait}"
            value = spec.image.properties.get(key)
            if key.startswith(prefix) and value not in (None, *values):
                yield f"it is kept for images with another {key}"
        isolated = host.name in options.isolated_hosts
        if spec.image.id in options.isolated_images:
            if not isolated:
                yield "it is not an isolated host, which the image needs"
        elif isolated and options.restrict_isolated_hosts_to_isolated_images:
            yield "it is kept for isolated images"


def check(rows: Rows, conf: ConfigOpts) -> Iterator[Violation]:
    rules = Rules(rows.hosts, conf)
    for server, host in _promised(rows):
        if objections := list(rules.objections(host, server.spec, server.project_id)):
            message = (
                f"Server {server.id} is booked on {host.name}, where it may not start: "
                f"{'; '.join(objections)}."
            )
            yield _about("booking-forbidden", message, server, host)
    for server in rows.servers.values():
        if server.spec.availability_zone and (home := rows.hosts.get(server.host or "")):
            for objection in rules.other_zone(home, server.spec):
                message = f"Server {server.id} is on {home.name}, yet {objection}."
                yield _about("zone-broken", message, server, home)


def _promised(rows: Rows) -> Iterator[tuple[ServerRow, HostRow]]:
    """Not a suspended lease's, which wakes where its disks are, nor those that are at risk."""
    for booking in rows.bookings:
        lease, host = rows.leases.get(booking.lease_id), rows.hosts.get(booking.host)
        if lease is None or host is None or booking.server_id not in rows.servers:
            continue
        firm = lease.state is LeaseState.RESERVED and lease.fault is None
        if firm or lease.state is LeaseState.QUEUED:
            yield rows.servers[booking.server_id], host


def _lacks(host: HostRow, spec: Spec) -> Iterator[str]:
    needs, has = spec.needs, host.inventory
    if spec.hints.host not in (None, host.name):
        yield "it is not the host that was requested"
    yield from (f"it lacks the trait {t}" for t in needs.traits if t not in has.traits)
    yield from (
        f"it has the forbidden trait {t}" for t in needs.forbidden_traits if t in has.traits
    )
    if has.networks is not None:
        yield from (f"it lacks the network {n}" for n in spec.networks if n not in has.networks)


def _projects_of(host: HostRow) -> Sequence[str]:
    return [one for key in host.labels if key.startswith(PROJECTS_KEY) for one in host.labels[key]]


def _about(code: str, message: str, server: ServerRow, host: HostRow) -> Violation:
    return violation(
        code, message, [server.id], [host.name], project=server.project_id, lease=server.lease_id
    )


# What images, extra specs and requirements ask of a host's attributes. One that claims change is
# not judged: it may well differ by a booking's start.


def _unmet(host: HostRow, zone: str, spec: Spec) -> Iterator[str]:
    needs, has = spec.needs, host.inventory
    for key, condition in needs.labels:
        if not any(_meets(value, condition) for value in host.labels.get(key, ())):
            yield f"no aggregate gives it {key}={condition}"
    for path, condition in needs.capabilities:
        value = _capabilities(host).get(path)
        if value is not None and not _is_capable(value, condition):
            yield f"it lacks the capability {path}={condition}"
    runs = _names_of(has.architecture)
    if "x86_64" in runs:
        runs = runs | _names_of("i686")
    if needs.architecture and needs.architecture.lower() not in runs:
        yield f"it does not run {needs.architecture}"
    kinds = _names_of(has.hypervisor_type)
    if "simulated" in kinds:
        kinds = kinds | _names_of("qemu")
    if (kind := needs.hypervisor_type) and kind.lower() not in kinds:
        yield f"its hypervisor is not {kind}"
    if (span := needs.hypervisor_version) and not in_version_range(has.hypervisor_version, span):
        yield f"its hypervisor's version is not {span}"
    tree = parse_requirements(spec.hints.requirements or "")
    if tree is not None and _truth(tree, host, zone) is False:
        yield "it does not meet the lease's requirements"


def _is_capable(value: str | int | tuple[str, ...], condition: str) -> bool:
    """An empty value was not reported. A list must have whole items, so avx2 is not avx."""
    if not isinstance(value, tuple):
        return value != "" and _meets(str(value), condition)
    match condition.split():
        case ["<in>" | "<all-in>", *words]:
            return set(words) <= set(value)
    return any(_meets(item, condition) for item in value)


def _meets(value: str, condition: str) -> bool:
    """The condition's form was checked when its server was accepted."""
    match condition.split():
        case ["<or>", *words]:
            return value in words[::2]
        case ["<in>" | "<all-in>", *words]:
            return all(word in value for word in words)
        case [sign, word] if sign.startswith("s") and sign != "s=" and sign[1:] in _COMPARISONS:
            return _COMPARISONS[sign[1:]](value, word)
        case [sign, word] if sign in _COMPARISONS:
            try:
                return math.isfinite(float(value)) and _COMPARISONS[sign](float(value), float(word))
            except ValueError:
                return False
    return value == condition


def _capabilities(host: HostRow) -> dict[str, str | int | tuple[str, ...]]:
    has = host.inventory
    return {
        **dict.fromkeys(("host", "hypervisor_hostname", "nodename"), host.name),
        "host_ip": has.address,
        "hypervisor_type": has.hypervisor_type,
        "hypervisor_version": has.hypervisor_version,
        "cpu_info:arch": has.architecture,
        "cpu_info:model": has.cpu_info.model,
        "cpu_info:vendor": has.cpu_info.vendor,
        "cpu_info:features": has.cpu_info.features,
        "vcpus_total": has.vcpus,
        "total_usable_ram_mb": has.memory_mb,
        "total_usable_disk_gb": has.disk_gb,
    }


def _names_of(name: str) -> set[str]:
    return next((names for names in _SYNONYMS if name.lower() in names), {name.lower()})


def _truth(tree: Node, host: HostRow, zone: str) -> bool | None:
    """None if it turns on one of the host's figures."""
    if isinstance(tree, Comparison):
        if isinstance(tree.attribute, Figure):
            return None
        return _holds(tree, [value for value in _values(host, zone, tree.attribute) if value])
    assert isinstance(tree, Operation)
    truths = [_truth(operand, host, zone) for operand in tree.operands]
    if tree.operator == "!":
        return None if truths[0] is None else not truths[0]
    decisive = tree.operator == "|"
    return decisive if decisive in truths else None if None in truths else not decisive


def _values(host: HostRow, zone: str, attribute: str) -> Sequence[str | None]:
    has = host.inventory
    if not isinstance(attribute, Text):
        keys = (key for key in host.labels if key.upper() == attribute)
        readable = not attribute.startswith(PROJECTS_KEY.upper())
        return [value for key in keys for value in host.labels[key] if readable]
    texts: dict[Text, Sequence[str | None]] = {
        Text.NAME: [host.name],
        Text.HYPERVISOR: ["kvm"],
        Text.ARCH: [has.architecture],
        Text.KVM_CPU_MODEL: [has.cpu_info.model],
        Text.KVM_CPU_FEATURES: has.cpu_info.features,
        Text.AVAILABILITY_ZONE: [zone],
        Text.RACK: [has.rack],
        Text.TRAITS: has.traits,
    }
    return texts[attribute]


def _holds(comparison: Comparison, values: list[str]) -> bool:
    sign, wanted = comparison.operator, comparison.value
    if isinstance(wanted, str):
        found = [fnmatchcase(value.lower(), wanted.lower()) for value in values]
    else:
        compare = _COMPARISONS[sign if sign in "<>" else "=="]
        found = [compare(n, wanted) for n in map(number_in, values) if n is not None]
    return bool(found) and not any(found) if sign == "!=" else any(found)
