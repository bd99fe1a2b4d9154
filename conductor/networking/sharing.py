"""What networks and RBAC policies both keep to as they give access and take it away."""

from collections.abc import Iterable

from conductor.networking import common
from hostler.ledger.networking import networks, resources
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict
from hostler.model.networking.networks import ALL_PROJECTS, Access, Network, RbacPolicy


def policies_of(db: Reader, network: Network, access: Access) -> list[RbacPolicy]:
    every = resources.rbac_policies.having(db, "network_id", [network.id])
    return [policy for policy in every if policy.action is access]


def open_to_all(tx: Transaction, network: Network, access: Access) -> None:
    """Add the policy that goes with the network's `shared` or `external`."""
    policy = RbacPolicy(
        **common.stamp(tx, network.project_id),
        network_id=network.id,
        action=access,
        target_project_id=ALL_PROJECTS,
    )
    resources.rbac_policies.add(tx, [policy])


def require_unused(
    db: Reader, network: Network, access: Access, losers: Iterable[str], type_name: str
) -> None:
    """Refuse if these projects, which may be all, have just lost an access that they use."""
    kept = {policy.target_project_id for policy in policies_of(db, network, access)}
    if getattr(network, access.field):
        return
    if access is Access.SHARED:
        kept.add(network.project_id)
    stranded, losers = networks.users(db, network.id, access) - kept, set(losers)
    if stranded := stranded if ALL_PROJECTS in losers else stranded & losers:
        things = "ports" if access is Access.SHARED else "a router's gateway or floating IPs"
        raise Conflict(
            f"Project {min(stranded)} still has {things} on network {network.id}, and would lose "
            f"its {access}."
        ).named(type_name)
