"""Floating IPs."""

from collections.abc import Collection

from hostler.ledger.networking import ports, resources
from hostler.ledger.session import Transaction
from hostler.model.networking.routers import FloatingIp


def delete(tx: Transaction, stored: Collection[FloatingIp]) -> None:
    """Together with the ports that hold their addresses."""
    holders = resources.ports.get_many(tx, [each.floating_port_id for each in stored])
    resources.floating_ips.delete(tx, stored)
    ports.delete(tx, holders.values())


def delete_free(tx: Transaction, network_id: str) -> None:
    """Those of an external network that point at nothing go with the network."""
    of_network = resources.floating_ips.having(tx, "floating_network_id", [network_id])
    delete(tx, [each for each in of_network if each.port_id is None])
