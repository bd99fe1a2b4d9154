"""What the Networking API's policy lets a caller ask of a NIC, in a create or an attach."""

from conductor.context import Context, read
from conductor.networking import port_checks
from conductor.servers.networks import NicRequest
from hostler.ledger.networking import resources


def nic_with_rights(context: Context, nic: NicRequest) -> NicRequest:
    """It is refused only later, once the caller is known to be allowed to see the network."""
    if not (nic.fixed_ip and nic.network_id):
        return nic
    with read(context) as db:
        network = resources.networks.get(db, nic.network_id)
    if network and port_checks.may_choose_address(context, network):
        return nic
    return nic._replace(refused_by=port_checks.ADDRESS_RULE)
