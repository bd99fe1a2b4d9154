"""The image properties that choose a guest's virtual hardware."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from hostler.model.specs import values

UEFI_TRAIT = "COMPUTE_FIRMWARE_UEFI"
BUSES = ("disk_bus", "cdrom_bus")

_MACHINE_TYPE = re.compile(r"(q35|pc)|pc-(q35|i440fx)-[a-z0-9.]{1,32}")


def family_of(machine_type: str) -> str | None:
    """q35 or pc, which are also the aliases of their newest versions."""
    if not (found := _MACHINE_TYPE.fullmatch(machine_type)):
        return None
    return "q35" if "q35" in found.groups() else "pc"


def wanted_machine_type(devices: Mapping[str, str]) -> str | None:
    has_ide = any(devices.get(bus) == "ide" for bus in BUSES)
    return devices.get("machine_type", "pc" if has_ide else None)


def _machine_type(text: str) -> str:
    if not family_of(text.lower()):
        raise values.Unreadable("q35, pc, or a version such as pc-q35-7.2 or pc-i440fx-7.2")
    return text.lower()


def _switch(text: str) -> str:
    return "on" if values.boolean(text) else "off"


# After "hw_".
READERS: dict[str, Callable[[str], Any]] = {
    "machine_type": _machine_type,
    "firmware_type": values.one_of(["bios", "uefi"]),
    "disk_bus": values.one_of(["virtio", "scsi", "sata", "ide"]),
    "cdrom_bus": values.one_of(["sata", "scsi", "ide"]),
    "scsi_model": values.one_of(["virtio-scsi", "lsilogic"]),
    "vif_model": values.one_of(["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"]),
    "vif_multiqueue_enabled": _switch,
    "video_model": values.one_of(["vga", "cirrus", "virtio", "bochs", "none"]),
    "rng_model": values.one_of(["virtio"]),
    "qemu_guest_agent": _switch,
}
