"""Adding a fixed IP to a server's port, and removing one, for clients that know only Compute."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from conductor.context import Context, transaction
from conductor.networking.ports import PORTS
from conductor.servers import queries
from hostler.ledger.networking import resources, server_ports
from hostler.ledger.session import Transaction
from hostler.model.errors import Invalid
from hostler.model.networking.ports import MOST_FIXED_IPS, Port


def add(context: Context, server_id: str, network_id: str) -> None:
    """To its first port on that network, from the first subnet that has addresses to give."""
    with transaction(context) as tx:
        ports = (port for port in _ports(context, tx, server_id) if port.network_id == network_id)
        subnets = resources.subnets.having(tx, "network_id", [network_id])
        pooled = (subnet for subnet in subnets if not subnet.is_autoconfigured)
        if not ((port := next(ports, None)) and (subnet := next(pooled, None))):
            raise Invalid(f"networkId: the server has no port on {network_id} that can have one.")
        if len(port.fixed_ips) >= MOST_FIXED_IPS:
            raise Invalid(f"networkId: a port may have at most {MOST_FIXED_IPS} fixed IPs.")
        _set(context, tx, port, [*map(asdict, port.fixed_ips), {"subnet_id": subnet.id}])


def remove(context: Context, server_id: str, address: str) -> None:
    with transaction(context) as tx:
        for port in _ports(context, tx, server_id):
            kept = [asdict(fixed) for fixed in port.fixed_ips if fixed.ip_address != address]
            if len(kept) < len(port.fixed_ips):
                if len(_set(context, tx, port, kept).fixed_ips) > len(kept):
                    raise Invalid(f"address: {address} follows from the port's MAC, and stays.")
                return
        raise Invalid(f"address: the server has no fixed IP {address}.")


def _ports(context: Context, tx: Transaction, server_id: str) -> list[Port]:
    return server_ports.of(tx, queries.find(context, tx, server_id))


def _set(context: Context, tx: Transaction, port: Port, wanted: Iterable[dict[str, Any]]) -> Port:
    assert PORTS.update is not None
    return PORTS.update(context, tx, port, {"fixed_ips": wanted})
