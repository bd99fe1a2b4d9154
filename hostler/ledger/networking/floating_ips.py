"""Floating IPs."""

from collections.abc import Collection

from hostler.ledger.networking import resources
from hostler.ledger.session import Transaction


def disassociate(tx: Transaction, port_ids: Collection[str]) -> None:
    """Free the floating IPs that point at these ports. Their projects keep them."""
    freed = [
        floating_ip.revised(tx.now, port_id=None, fixed_ip_address=None, router_id=None)
        for floating_ip in resources.floating_ips.having(tx, "port_id", port_ids)
    ]
    resources.floating_ips.save(tx, freed)
