"""The ports that routers' gateways and floating IPs have on external networks."""

from collections.abc import Sequence
from random import SystemRandom

from conductor.context import Context
from conductor.networking import common
from conductor.networking.allocation import IpRequest, PortAllocator, PortRequest
from conductor.networking.networks import NETWORKS
from hostler.ledger.networking import networks
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Invalid
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Port


def find(context: Context, db: Reader, network_id: str, project_id: str) -> Network:
    network = common.find(context, db, NETWORKS, network_id)
    if network.is_declared or not networks.external_for(db, project_id, [network]):
        raise Invalid(f"Network {network_id} is not an external network.")
    return network


def add_port(
    context: Context,
    tx: Transaction,
    network: Network,
    fixed_ips: Sequence[IpRequest] | None,
    device_owner: str,
    device_id: str,
    mac_address: str | None = None,
) -> Port:
    """It is of no project. The addresses outside the pools are for the network's owner to give."""
    request = PortRequest(
        network,
        fixed_ips,
        mac_address,
        outside_pools=context.may(context.rule, network.project_id),
        autoconfigures=fixed_ips is None,
    )
    allocator = PortAllocator(tx, SystemRandom())
    port = allocator.create(
        request,
        project_id="",
        device_owner=device_owner,
        device_id=device_id,
        port_security_enabled=False,
    )
    for fixed in port.fixed_ips:
        if fixed.ip_address == allocator.subnets[fixed.subnet_id].gateway_ip:
            raise Invalid(f"{fixed.ip_address} is the gateway of the external network's subnet.")
    return port
