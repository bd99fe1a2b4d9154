"""Networks that the operator has declared."""

from msgspec import Struct


class Network(Struct, frozen=True):
    id: str
    name: str
    # What a NIC joins on a real host: one of the two.
    bridge: str | None = None
    libvirt_network: str | None = None
