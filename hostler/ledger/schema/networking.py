"""The tables of networks, and of all that is on them."""

from typing import Any

import sqlalchemy as sa

from hostler.ledger.columns import Id, Name
from hostler.ledger.schema.parts import Mark, fields, indexes, key, new_table, required
from hostler.model.networking.networks import Network, RbacPolicy
from hostler.model.networking.ovn_status import OvnStatus
from hostler.model.networking.ports import Port
from hostler.model.networking.resources import Resource
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.networking.security_groups import SecurityGroup, SecurityGroupRule
from hostler.model.networking.subnets import Subnet, SubnetPool


def _columns(value: type[Resource], **columns: Any) -> list[Any]:
    return [
        *fields(value, name=Name, description=Name, **columns),
        sa.Index(None, "project_id", "id"),
    ]


networks = new_table(
    "networks",
    *_columns(Network),
    *indexes("physical_network"),
    sa.Index(None, "shared", "id"),
    sa.Index(None, "external", "id"),
)

rbac_policies = new_table(
    "rbac_policies", *_columns(RbacPolicy), *indexes("network_id", "target_project_id")
)

subnets = new_table("subnets", *_columns(Subnet), *indexes("network_id", "subnetpool_id"))

subnet_pools = new_table("subnet_pools", *_columns(SubnetPool, default_quota=sa.BigInteger))

ports = new_table(
    "ports",
    *_columns(Port, device_owner=Name, device_id=Name, host=Name),
    *indexes("device_id", "name"),
    sa.Index(None, "server_id", "network_id", "project_id"),
    sa.Index(None, "network_id", "id"),
    sa.Index(None, "project_id", "network_id", "id"),  # for a few ports on a large shared network
    sa.UniqueConstraint("mac_address", "network_id"),
    server_id=Mark.KEEPS_SERVER,
)

# The addresses that ports hold. The key keeps one from being given twice.
fixed_ips = new_table(
    "fixed_ips",
    # The network's id. Declared networks share the empty scope, so that neither a renamed one nor
    # ranges that overlap can give an address twice.
    key("scope", Id),
    key("number", Id),  # in 32 hexadecimal digits, which sort as addresses do
    required("subnet_id", Id),
    required("port_id", Id, index=True),
)

# A copy of each port's `security_group_ids`, to search by.
port_security_groups = new_table(
    "port_security_groups",
    key("security_group_id", Id),
    key("port_id", Id),
)

# For each of those groups, a copy of the port's `allowed_address_pairs`. Few ports have any.
group_address_pairs = new_table(
    "group_address_pairs",
    key("security_group_id", Id),
    key("ip_address", Id, index=True),
    key("port_id", Id, index=True),
)

security_groups = new_table("security_groups", *_columns(SecurityGroup))

security_group_rules = new_table(
    "security_group_rules",
    *_columns(SecurityGroupRule),
    *indexes("security_group_id", "remote_group_id"),
)

routers = new_table("routers", *_columns(Router))

floating_ips = new_table(
    "floating_ips",
    *_columns(FloatingIp),
    *indexes("floating_network_id", "floating_ip_address", "port_id", "router_id"),
)

# How many of each resource a project has, so that a quota is checked without counting rows.
networking_usage = new_table(
    "networking_usage",
    key("project_id", Id),
    key("kind", Id),
    required("amount", sa.BigInteger),
)

ovn_status = new_table(
    "ovn_status",
    *fields(
        OvnStatus, id=key("id", sa.Integer, autoincrement=False), writer_name=Name, problem=Name
    ),
)
