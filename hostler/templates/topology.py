"""TOPOLOGY and NUMA_NODE, as a flavor's extra specs."""

import math

from hostler.model.errors import Invalid
from hostler.model.flavors import Flavor
from hostler.model.images import Image
from hostler.model.specs import needs_of
from hostler.model.specs.vocabulary import DIMENSIONS
from hostler.model.syntax import quoted
from hostler.templates.reading import Section

_PINNED = {"hw:cpu_policy": "dedicated"}
_PIN_POLICIES = {
    "NONE": {},
    "THREAD": _PINNED,
    "CORE": _PINNED | {"hw:cpu_thread_policy": "isolate"},
    "SHARED": _PINNED,
}


def extra_specs(template: Section, vcpus: int | None, memory_mb: int) -> dict[str, str]:
    """`vcpus` is None if the template does not say."""
    topology, nodes = template.vector("TOPOLOGY"), list(template.vectors("NUMA_NODE"))
    policy = topology.read(_pin_policy, "PIN_POLICY") or "NONE"
    if policy == "SHARED":
        topology.warn("TOPOLOGY/PIN_POLICY is applied as THREAD, not SHARED.", "PIN_POLICY")
    specs = dict(_PIN_POLICIES[policy])
    if page_mb := topology.whole("HUGEPAGE_SIZE"):
        specs["hw:mem_page_size"] = f"{page_mb}MB"
    shape = _shape(topology, vcpus)
    if nodes:
        specs |= _cells(nodes)
    elif specs and "sockets" in shape:
        # A guest's cell takes a host's cell to itself, which sockets alone do not ask for.
        specs["hw:numa_nodes"] = str(shape["sockets"])
    specs |= {f"hw:cpu_{dimension}": str(size) for dimension, size in shape.items()}
    flavor = Flavor(
        id="", name="", vcpus=vcpus or 1, memory_mb=memory_mb, root_gb=0, extra_specs=specs
    )
    try:
        needs_of(flavor, Image(id="", name=None))
    except Invalid as error:
        line, names = (nodes[0].line, "NUMA_NODE") if nodes else (topology.line, "TOPOLOGY")
        raise Invalid(f"line {line}: {names} does not suit VCPU and MEMORY. {error}") from None
    return specs


def _pin_policy(text: str) -> str:
    if text.upper() not in _PIN_POLICIES:
        raise Invalid(f"expected NONE, THREAD, CORE or SHARED, not {quoted(text)}.")
    return text.upper()


def _shape(topology: Section, vcpus: int | None) -> dict[str, int]:
    shape = {name: size for name in DIMENSIONS if (size := topology.whole(name.upper()))}
    if vcpus is None and (product := math.prod(shape.values())) > 1:
        names = ", ".join(f"TOPOLOGY/{name.upper()}" for name in shape)
        topology.warn(
            f"{names} {'are' if len(shape) > 1 else 'is'} not applied: "
            f"with no VCPU the guest has 1 vCPU. Set VCPU = {product}."
        )
        return {}
    return shape


def _cells(nodes: list[Section]) -> dict[str, str]:
    specs, first = {"hw:numa_nodes": str(len(nodes))}, 0
    for cell, node in enumerate(nodes):
        vcpus, memory_mb = node.whole("TOTAL_CPUS"), node.whole("MEMORY")
        if not (vcpus and memory_mb):
            raise Invalid(f"line {node.line}: NUMA_NODE needs both TOTAL_CPUS and MEMORY.")
        specs[f"hw:numa_cpus.{cell}"] = f"{first}-{first + vcpus - 1}"
        specs[f"hw:numa_mem.{cell}"] = str(memory_mb)
        first += vcpus
    return specs
