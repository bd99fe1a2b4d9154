"""A simulated guest's diagnostics: the devices that its papers name, and no counts."""

import msgspec
from msgspec import Struct

from compute_agent.drivers import Diagnostics, DiskCounters, Nic, NicCounters, Power
from hostler.model.servers import Spec


class _Papers(Struct):
    """The simulated hypervisor keeps nothing else of a guest's size, to keep its builds quick."""

    spec: Spec
    nics: tuple[Nic, ...] = ()


def of(power: Power, papers: bytes | None) -> Diagnostics:
    try:
        server = msgspec.json.decode(papers or b"", type=_Papers)
    except msgspec.DecodeError:  # it was planted by hand
        return Diagnostics(power=power, hypervisor="simulated")
    flavor = server.spec.flavor
    disks = "abc"[: 1 + bool(flavor.ephemeral_gb) + bool(flavor.swap_mb)]
    return Diagnostics(
        power=power,
        hypervisor="simulated",
        memory_kib=flavor.memory_mb * 1024,
        cpu_nanoseconds=(None,) * flavor.vcpus,
        disks=tuple(DiskCounters(device=f"vd{letter}") for letter in disks),
        nics=tuple(
            NicCounters(device=f"nic{number}", mac_address=nic.mac)
            for number, nic in enumerate(server.nics)
        ),
    )
