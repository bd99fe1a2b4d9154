"""What images, extra specs and requirements ask of a host's attributes.

An attribute that claims change is not judged: it may well differ by a booking's start.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from hostler.ledger.audit import HostRow
from hostler.model.conditions import in_version_range
from hostler.model.expressions import (
    Comparison,
    Figure,
    Node,
    Operation,
    Text,
    number_in,
    parse_requirements,
)
from hostler.model.servers import Spec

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


def unmet(host: HostRow, zone: str, spec: Spec) -> Iterator[str]:
    """Each is a clause that begins with the host as "it"."""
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
    if (kind := needs.hypervisor_type) and kind.lower() not in _names_of(has.hypervisor_type):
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
