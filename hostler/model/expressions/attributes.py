"""The attributes that every host has, by OpenNebula's names and in its units."""

from enum import StrEnum


class Figure(StrEnum):
    """CPU is in hundredths, memory in KiB and disk in MiB."""

    RUNNING_VMS = "RUNNING_VMS"
    MAX_CPU = "MAX_CPU"
    FREE_CPU = "FREE_CPU"
    USED_CPU = "USED_CPU"
    MAX_MEM = "MAX_MEM"
    FREE_MEM = "FREE_MEM"
    USED_MEM = "USED_MEM"
    MAX_DISK = "MAX_DISK"
    FREE_DISK = "FREE_DISK"
    USED_DISK = "USED_DISK"


class Text(StrEnum):
    NAME = "NAME"
    HYPERVISOR = "HYPERVISOR"
    ARCH = "ARCH"
    KVM_CPU_MODEL = "KVM_CPU_MODEL"
    KVM_CPU_FEATURES = "KVM_CPU_FEATURES"
    AVAILABILITY_ZONE = "AVAILABILITY_ZONE"
    RACK = "RACK"
    TRAITS = "TRAITS"


class Label(str):
    """Any other name: a key of the metadata of a host's aggregates, in upper case."""


Attribute = Figure | Text | Label

_OTHER_NAMES: dict[Attribute, tuple[str, ...]] = {
    Figure.MAX_CPU: ("TOTAL_CPU", "TOTALCPU"),
    Figure.FREE_CPU: ("FREECPU",),
    Figure.USED_CPU: ("USEDCPU", "CPU_USAGE"),
    Figure.MAX_MEM: ("TOTAL_MEM", "TOTAL_MEMORY", "TOTALMEMORY"),
    Figure.FREE_MEM: ("FREE_MEMORY", "FREEMEMORY"),
    Figure.USED_MEM: ("USED_MEMORY", "USEDMEMORY", "MEM_USAGE"),
    Figure.USED_DISK: ("DISK_USAGE",),
    Text.NAME: ("HOSTNAME",),
    Text.HYPERVISOR: ("VM_MAD",),
    Text.KVM_CPU_MODEL: ("MODELNAME",),
}
_BY_NAME: dict[str, Attribute] = {
    name: one for one in (*Figure, *Text) for name in (one, *_OTHER_NAMES.get(one, ()))
}


def named(name: str) -> Attribute:
    return _BY_NAME.get(name.upper()) or Label(name.upper())
