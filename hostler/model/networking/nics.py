"""A port, as a server's row and its guest have it."""

from collections.abc import Mapping

from hostler.model.guest_specs import Nic
from hostler.model.networking.ports import Port
from hostler.model.networking.subnets import Subnet


def nic_of(port: Port, subnets: Mapping[str, Subnet]) -> Nic:
    """As much of it as a server's row keeps."""
    addresses = tuple(
        f"{fixed.ip_address}/{subnets[fixed.subnet_id].cidr.partition('/')[2]}"
        for fixed in port.fixed_ips
    )
    return Nic(
        network_id=port.network_id, mac=port.mac_address, port_id=port.id, addresses=addresses
    )
