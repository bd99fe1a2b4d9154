"""RBAC policies, each of which opens a network to one project or to all."""

from conductor.context import Context
from conductor.identity.accounts import require_project
from conductor.networking import common, sharing
from conductor.networking.common import Fields, Kind
from conductor.networking.networks import NETWORKS, refuse_if_declared
from conductor.policy import ADMIN, define
from hostler.ledger.networking import resources
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict
from hostler.model.networking.networks import ALL_PROJECTS, Access, Network, RbacPolicy

# They guard the target `*`, as in Neutron.
_CREATE_FOR_ALL = define("create_rbac_policy:target_tenant", ADMIN)
_UPDATE_FOR_ALL = define("update_rbac_policy:target_tenant", ADMIN)
_EXTERNAL = define("update_network:router:external", ADMIN)


def _create(context: Context, tx: Transaction, fields: Fields) -> RbacPolicy:
    policy = RbacPolicy(action=Access(fields.pop("action")), **fields)
    network = common.authorized(context, tx, NETWORKS, policy.network_id)
    _check_grant(context, tx, network, policy, _CREATE_FOR_ALL)
    resources.rbac_policies.add(tx, [policy])
    _follow(tx, network, policy, granted=True)
    return policy


def _update(context: Context, tx: Transaction, stored: RbacPolicy, changes: Fields) -> RbacPolicy:
    changed = stored.revised(tx.now, **changes)
    if changed.target_project_id == stored.target_project_id:
        return stored
    network = common.authorized(context, tx, NETWORKS, stored.network_id)
    _check_grant(context, tx, network, changed, _UPDATE_FOR_ALL)
    resources.rbac_policies.save(tx, [changed])
    _withdraw(tx, _follow(tx, network, changed, granted=True), stored)
    return changed


def _delete(context: Context, tx: Transaction, stored: RbacPolicy) -> None:
    network = resources.networks.get_existing(tx, stored.network_id)
    refuse_if_declared(network)
    resources.rbac_policies.delete(tx, [stored])
    _withdraw(tx, network, stored)


def _check_grant(
    context: Context, tx: Transaction, network: Network, policy: RbacPolicy, rule_for_all: str
) -> None:
    refuse_if_declared(network)
    if policy.target_project_id == ALL_PROJECTS:
        context.require(rule_for_all, network.project_id)
    else:
        require_project(context, tx, policy.target_project_id)
    if policy.action is Access.EXTERNAL:
        context.require(_EXTERNAL, network.project_id)
    for other in sharing.policies_of(tx, network, policy.action):
        if other.target_project_id == policy.target_project_id:
            message = f"An RBAC policy already exists with those values: {other.id}."
            raise Conflict(message).named("DuplicateRbacPolicy")


def _withdraw(tx: Transaction, network: Network, gone: RbacPolicy) -> None:
    network = _follow(tx, network, gone, granted=False)
    sharing.require_unused(tx, network, gone.action, [gone.target_project_id], "RbacPolicyInUse")


def _follow(tx: Transaction, network: Network, policy: RbacPolicy, granted: bool) -> Network:
    """Keep the network's `shared` or `external` in step with its policy for all projects."""
    if policy.target_project_id != ALL_PROJECTS:
        return network
    changes = {policy.action.field: granted}
    if policy.action is Access.EXTERNAL:
        changes["is_default"] = granted and network.is_default
    return common.revise(tx, resources.networks, network, **changes)


RBAC_POLICIES = Kind(
    rows=resources.rbac_policies,
    title="RBAC policy",
    create=common.one_by_one(_create),
    update=_update,
    delete=_delete,
)
