"""A project's auto-allocated topology: one network, and a router to the default external one."""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from conductor.context import Context, read, transaction
from conductor.identity.accounts import require_project
from conductor.networking import common, router_interfaces
from conductor.networking.common import Kind, calling
from conductor.networking.networks import NETWORKS
from conductor.networking.quotas import require_room
from conductor.networking.router_ports import RouterPorts
from conductor.networking.routers import ROUTERS
from conductor.networking.subnet_pools import default_pool
from conductor.networking.subnets import SUBNETS
from conductor.policy import READER, define
from hostler.ledger.networking import networks, ports, resources
from hostler.ledger.networking.resources import R
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict
from hostler.model.networking.networks import Network
from hostler.model.networking.subnets import SubnetPool

SHOW_RULE = define("get_auto_allocated_topology", READER)


class NoDefaults(Conflict):
    """The cloud lacks what a topology is made from."""


def check(context: Context, project_id: str) -> None:
    """That the cloud has the defaults from which one is made."""
    context.require(context.rule, project_id)
    with read(context) as db:
        _defaults(context, db)


def network_id(context: Context, project_id: str) -> str:
    """The topology is made when it is first asked for."""
    context.require(context.rule, project_id)
    id_ = _id_of(NETWORKS, project_id)
    with read(context) as db:
        if resources.networks.get(db, id_):
            return id_
    with transaction(context) as tx:
        if not resources.networks.get(tx, id_):
            _build(context, tx, project_id)
    return id_


def make_if_possible(context: Context) -> None:
    """For a server of the caller's that asks for any network."""
    with suppress(NoDefaults):
        network_id(replace(context, rule=SHOW_RULE), context.caller.project_id)


def delete(context: Context, project_id: str) -> None:
    context.require(context.rule, project_id)
    with transaction(context) as tx:
        network = resources.networks.get(tx, _id_of(NETWORKS, project_id))
        if router := resources.routers.get(tx, _id_of(ROUTERS, project_id)):
            interfaces = RouterPorts(tx, router.id).interfaces
            ports.delete(tx, [p for p in interfaces if network and p.network_id == network.id])
            ROUTERS.delete(calling(context, "delete", ROUTERS, project_id), tx, router)
        if network:
            NETWORKS.delete(calling(context, "delete", NETWORKS, project_id), tx, network)


def _build(context: Context, tx: Transaction, project_id: str) -> None:
    external, pools = _defaults(context, tx)
    require_project(context, tx, project_id)

    def make(kind: Kind[R], **fields: Any) -> R:
        caller = calling(context, "create", kind, project_id)
        require_room(tx, context.conf, project_id, kind.name, 1)
        return kind.create(caller, tx, [common.stamp(tx, project_id) | fields])[0]

    network = make(NETWORKS, id=_id_of(NETWORKS, project_id), name="auto_allocated_network")
    router_id, gateway = _id_of(ROUTERS, project_id), {"network_id": external.id}
    if not resources.routers.get(tx, router_id):  # it may have outlived an earlier network
        make(ROUTERS, id=router_id, name="auto_allocated_router", external_gateway_info=gateway)
    for pool in pools:
        fields = {"network_id": network.id, "ip_version": pool.ip_version, "subnetpool_id": pool.id}
        subnet = make(SUBNETS, name=f"auto_allocated_subnet_v{pool.ip_version}", **fields)
        router = common.find(context, tx, ROUTERS, router_id)
        router_interfaces.join(calling(context, "update", ROUTERS, project_id), tx, router, subnet)


def _defaults(context: Context, db: Reader) -> tuple[Network, list[SubnetPool]]:
    external = networks.default_external(db)
    pools = [pool for version in (4, 6) if (pool := default_pool(context, db, version))]
    if not (external and pools):
        missing = "subnet pool" if external else "external network"
        message = f"No topology can be made, since the cloud has no default {missing}."
        raise NoDefaults(message).named("AutoAllocationFailure")
    return external, pools


def _id_of(kind: Kind[Any], project_id: str) -> str:
    """It follows from the project's, so no table need say which resources are the topology."""
    return str(uuid5(NAMESPACE_OID, f"auto-allocated {kind.name} {project_id}"))
