"""A guest's counters, from libvirt's bulk statistics."""

from xml.etree.ElementTree import fromstring

import libvirt
from libvirt import virConnect

from compute_agent.drivers import Diagnostics, DiskCounters, NicCounters, Power
from compute_agent.drivers.libvirt import domains
from hostler.model.guests import PAUSES

_GROUPS = (
    libvirt.VIR_DOMAIN_STATS_BALLOON
    | libvirt.VIR_DOMAIN_STATS_VCPU
    | libvirt.VIR_DOMAIN_STATS_INTERFACE
    | libvirt.VIR_DOMAIN_STATS_BLOCK
)
# What QEMU cannot tell during a save or a migration is left out, and not waited for.
_NO_WAIT = libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
_OF_A_DISK = {
    "read_bytes": "rd.bytes",
    "read_requests": "rd.reqs",
    "write_bytes": "wr.bytes",
    "write_requests": "wr.reqs",
    "errors_count": "errors",
}
_OF_A_NIC = {
    f"{way}_{ours}": f"{way}.{its}"
    for way in ("rx", "tx")
    for ours, its in {
        "octets": "bytes",
        "packets": "pkts",
        "errors": "errs",
        "drop": "drop",
    }.items()
}


def read(connection: virConnect, server_id: str) -> Diagnostics | None:
    guest = domains.guest(connection, server_id)
    if guest is None or guest.power not in (Power.RUNNING, *PAUSES):
        return None
    domain = domains.existing(connection, server_id).domain
    definition = fromstring(domain.XMLDesc())
    ((_, stats),) = connection.domainListGetStats([domain], _GROUPS, _NO_WAIT)

    def counters(group: str, number: int, names: dict[str, str]) -> dict[str, int | None]:
        return {ours: stats.get(f"{group}.{number}.{its}") for ours, its in names.items()}

    # libvirt numbers devices in the order of the definition.
    disks = definition.iterfind("devices/disk/target")
    macs = definition.iterfind("devices/interface/mac")
    return Diagnostics(
        power=guest.power,
        hypervisor=definition.attrib["type"],
        memory_kib=stats.get("balloon.maximum"),
        resident_kib=stats.get("balloon.rss"),
        cpu_nanoseconds=tuple(
            stats.get(f"vcpu.{number}.time") for number in range(stats.get("vcpu.current", 0))
        ),
        disks=tuple(
            DiskCounters(device=target.attrib["dev"], **counters("block", number, _OF_A_DISK))
            for number, target in enumerate(disks)
        ),
        nics=tuple(
            NicCounters(
                device=stats.get(f"net.{number}.name", f"nic{number}"),
                mac_address=mac.attrib["address"],
                **counters("net", number, _OF_A_NIC),
            )
            for number, mac in enumerate(macs)
        ),
    )
