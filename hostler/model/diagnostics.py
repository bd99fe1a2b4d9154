"""What a hypervisor has counted of a guest since it last started it. None is unknown."""

from msgspec import Struct

from hostler.model.guests import Power


class DiskCounters(Struct, frozen=True, kw_only=True):
    device: str  # such as vda
    read_bytes: int | None = None
    read_requests: int | None = None
    write_bytes: int | None = None
    write_requests: int | None = None
    errors_count: int | None = None


class NicCounters(Struct, frozen=True, kw_only=True):
    device: str  # on the host, such as vnet0
    mac_address: str
    rx_octets: int | None = None
    rx_packets: int | None = None
    rx_errors: int | None = None
    rx_drop: int | None = None
    tx_octets: int | None = None
    tx_packets: int | None = None
    tx_errors: int | None = None
    tx_drop: int | None = None


class Diagnostics(Struct, frozen=True, kw_only=True):
    power: Power
    hypervisor: str  # such as kvm
    memory_kib: int | None = None
    resident_kib: int | None = None  # what it takes of the host's memory
    cpu_nanoseconds: tuple[int | None, ...] = ()  # of each vCPU
    disks: tuple[DiskCounters, ...] = ()
    nics: tuple[NicCounters, ...] = ()
