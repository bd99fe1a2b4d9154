"""The extra specs and image properties that Hostler knows, and how each one's value is read."""

import re
from collections.abc import Callable
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from hostler.model.needs import EmulatorPolicy, ThreadPolicy
from hostler.model.specs import conditions, devices, values
from hostler.model.topology import MOST_CELLS

Reader = Callable[[str], Any]


class CpuPolicy(StrEnum):  # from the least pinning to the most
    SHARED = "shared"
    MIXED = "mixed"
    DEDICATED = "dedicated"


class Presence(StrEnum):
    REQUIRED = "required"
    FORBIDDEN = "forbidden"


class RequestGroupPolicy(StrEnum):
    ISOLATE = "isolate"
    NONE = "none"


class Term(NamedTuple):
    """What a key sets. A flavor's spec and an image's property that mean the same share a term."""

    family: str
    name: str
    read: Reader


class NoTerm(Enum):
    UNSERVED = auto()  # it means something elsewhere, which Hostler cannot honour
    UNKNOWN = auto()  # a mistake: its namespace is Hostler's, and has no such key
    FOREIGN = auto()  # not for Hostler to read


HARDWARE, IMAGE, TRAIT, RESOURCE, LABEL, CAPABILITY = (
    "hw",
    "img",
    "trait",
    "resources",
    "aggregate_instance_extra_specs",
    "capabilities",
)
DEVICE = "device"
DIMENSIONS = ("sockets", "cores", "threads")


def _vm_mode(text: str) -> None:
    if text.lower() not in ("hvm", "hv"):
        raise values.Unreadable("hvm, since every guest is fully virtualised")


# After "hw:" in a flavor, and after "hw_" in an image.
_HARDWARE: dict[str, Reader] = {
    "numa_nodes": values.number(1, MOST_CELLS),
    **{f"numa_cpus.{cell}": values.mask for cell in range(MOST_CELLS)},
    **{f"numa_mem.{cell}": values.number(1) for cell in range(MOST_CELLS)},
    "cpu_policy": values.one_of(CpuPolicy),
    "cpu_thread_policy": values.one_of(ThreadPolicy),
    "mem_page_size": values.page_size,
    **{f"cpu_{dimension}": values.number(1) for dimension in DIMENSIONS},
    **{f"cpu_max_{dimension}": values.number(1) for dimension in DIMENSIONS},
    "pmu": values.boolean,
}
_FLAVOR_HARDWARE: dict[str, Reader] = _HARDWARE | {
    "cpu_dedicated_mask": values.mask,
    "emulator_threads_policy": values.one_of(EmulatorPolicy),
}
# Each has a present name and an older one.
_IMAGE_TERMS = {
    key: Term(IMAGE, keys[0], read)
    for *keys, read in (
        ("hw_architecture", "architecture", values.name),
        ("img_hv_type", "hypervisor_type", values.name),
        ("img_hv_requested_version", "hypervisor_version_requires", conditions.check_version_range),
        ("hw_vm_mode", "vm_mode", _vm_mode),
    )
    for key in keys
}
_PRESENCE = values.one_of(Presence)
_AMOUNT = values.number(0)
_CLASS_NAME = re.compile(r"[A-Z0-9_]{1,255}")
_SERVED_CLASS = re.compile(r"VCPU|PCPU|CUSTOM_.+")

_UNSERVED_SPEC = re.compile(
    r"""(accel|os|pci_passthrough|quota|vmware):.*
    | hw_.* | group_policy | hide_hypervisor_id
    | (trait|resources)[\w-]{1,64}:[A-Z0-9_]+
    | hw:( boot_menu | cpu_realtime(_mask)? | ephemeral_encryption(_format)? | hide_hypervisor_id
         | locked_memory | maxphysaddr_(bits|mode) | mem_encryption(_model)?
         | pci_numa_affinity_policy | redirected_usb_ports | serial_port_count | sound_model
         | tpm_(model|secret_security|version) | usb_model | vif_multiqueue_enabled
         | viommu_model | virtio_packed_ring | watchdog_action | pmem )""",
    re.VERBOSE | re.DOTALL,
)
_GRANULAR = re.compile(r"(trait|resources)[\w-]{1,64}")
_UNSERVED_PROPERTY = re.compile(
    r"""(hw[_:]|img_|trait[\w-]{0,64}:|resources[\w-]{0,64}:).*
    | os_secure_boot""",
    re.VERBOSE | re.DOTALL,
)


def of_spec(key: str) -> Term | NoTerm:
    if _UNSERVED_SPEC.fullmatch(key):
        return NoTerm.UNSERVED
    namespace, scoped, name = key.partition(":")
    if not scoped:
        return Term(
            CAPABILITY if key in conditions.HOST_ATTRIBUTES else LABEL, key, conditions.check
        )
    if namespace == HARDWARE and name in _FLAVOR_HARDWARE:
        return Term(HARDWARE, name, _FLAVOR_HARDWARE[name])
    if namespace == TRAIT and _CLASS_NAME.fullmatch(name):
        return Term(TRAIT, name, _PRESENCE)
    if namespace == RESOURCE and _CLASS_NAME.fullmatch(name):
        return Term(RESOURCE, name, _AMOUNT) if _SERVED_CLASS.fullmatch(name) else NoTerm.UNSERVED
    if namespace == LABEL and name:
        return Term(LABEL, name, conditions.check)
    if namespace == CAPABILITY and name.partition(":")[0] in conditions.HOST_ATTRIBUTES:
        return Term(CAPABILITY, name, conditions.check)
    if namespace in (HARDWARE, TRAIT, RESOURCE, LABEL, CAPABILITY) or _GRANULAR.fullmatch(
        namespace
    ):
        return NoTerm.UNKNOWN
    return NoTerm.FOREIGN


def of_request_group(key: str) -> Term | None:
    """Request groups are not served, but their specs can be checked as they are set."""
    if key == "group_policy":
        return Term(key, key, values.one_of(RequestGroupPolicy))
    namespace, scoped, _ = key.partition(":")
    if scoped and (found := _GRANULAR.fullmatch(namespace)):
        return Term(found[1], key, _PRESENCE if found[1] == TRAIT else _AMOUNT)
    return None


def of_property(key: str) -> Term | NoTerm:
    if key in _IMAGE_TERMS:
        return _IMAGE_TERMS[key]
    if key.startswith("hw_") and (name := key.removeprefix("hw_")) in _HARDWARE:
        return Term(HARDWARE, name, _HARDWARE[name])
    if key.startswith("hw_") and (name := key.removeprefix("hw_")) in devices.READERS:
        return Term(DEVICE, name, devices.READERS[name])
    if key.startswith("trait:") and _CLASS_NAME.fullmatch(name := key.removeprefix("trait:")):
        return Term(TRAIT, name, _PRESENCE)
    return NoTerm.UNSERVED if _UNSERVED_PROPERTY.fullmatch(key) else NoTerm.FOREIGN
