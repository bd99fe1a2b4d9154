"""Networks, subnets, ports, security groups, routers and floating IPs become rows."""

from functools import partial
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0003"
down_revision = "0002"

_ID, _NAME = sa.String(64), sa.String(255)
_LONG_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
_key = partial(sa.Column, primary_key=True)
_required = partial(sa.Column, nullable=False)


def upgrade() -> None:
    _create_tables()


def _create_tables() -> None:
    _create_resource(
        "networks",
        _required("network_type", sa.String(32)),
        sa.Column("physical_network", _ID),
        sa.Column("segmentation_id", sa.Integer()),
        _required("mtu", sa.Integer()),
        _required("admin_state_up", sa.Boolean()),
        _required("port_security_enabled", sa.Boolean()),
        _required("shared", sa.Boolean()),
        _required("external", sa.Boolean()),
        _required("is_default", sa.Boolean()),
        _required("anti_spoofing", sa.String(32)),
    )
    _create_resource(
        "rbac_policies",
        _required("network_id", _ID),
        _required("action", sa.String(32)),
        _required("target_project_id", _ID),
    )
    _index("rbac_policies", "network_id")
    _index("rbac_policies", "target_project_id")
    _create_resource(
        "subnets",
        _required("network_id", _ID),
        _required("ip_version", sa.Integer()),
        _required("cidr", _ID),
        sa.Column("gateway_ip", _ID),
        _required("allocation_pools", _LONG_TEXT),
        _required("enable_dhcp", sa.Boolean()),
        _required("dns_nameservers", _LONG_TEXT),
        _required("host_routes", _LONG_TEXT),
        sa.Column("ipv6_address_mode", sa.String(32)),
        sa.Column("ipv6_ra_mode", sa.String(32)),
        sa.Column("subnetpool_id", _ID),
    )
    _index("subnets", "network_id")
    _index("subnets", "subnetpool_id")
    _create_resource(
        "subnet_pools",
        _required("ip_version", sa.Integer()),
        _required("prefixes", _LONG_TEXT),
        _required("min_prefixlen", sa.Integer()),
        _required("default_prefixlen", sa.Integer()),
        _required("max_prefixlen", sa.Integer()),
        sa.Column("default_quota", sa.BigInteger()),
        _required("shared", sa.Boolean()),
        _required("is_default", sa.Boolean()),
    )
    _create_resource(
        "ports",
        _required("network_id", _ID),
        _required("mac_address", _ID),
        _required("fixed_ips", _LONG_TEXT),
        _required("admin_state_up", sa.Boolean()),
        _required("port_security_enabled", sa.Boolean()),
        _required("security_group_ids", _LONG_TEXT),
        _required("allowed_address_pairs", _LONG_TEXT),
        _required("extra_dhcp_opts", _LONG_TEXT),
        _required("device_owner", _NAME),
        _required("device_id", _NAME),
        sa.Column("server_id", _ID),
        _required("delete_with_server", sa.Boolean()),
        sa.Column("host", _NAME),
        _required("predates_anti_spoofing", sa.Boolean()),
        sa.UniqueConstraint("mac_address", "network_id", name="uq_ports_mac_address_network_id"),
    )
    _index("ports", "device_id")
    _index("ports", "network_id", "id")
    _index("ports", "server_id")
    _create_table(
        "fixed_ips",
        _key("scope", _ID),
        _key("number", _ID),
        _required("subnet_id", _ID),
        _required("port_id", _ID),
    )
    _index("fixed_ips", "port_id")
    _create_table(
        "port_security_groups",
        _key("security_group_id", _ID),
        _key("port_id", _ID),
    )
    _create_resource("security_groups")
    _create_resource(
        "security_group_rules",
        _required("security_group_id", _ID),
        _required("direction", sa.String(32)),
        _required("ethertype", sa.String(32)),
        sa.Column("protocol", _ID),
        sa.Column("protocol_number", sa.Integer()),
        sa.Column("port_range_min", sa.Integer()),
        sa.Column("port_range_max", sa.Integer()),
        sa.Column("remote_ip_prefix", _ID),
        sa.Column("remote_group_id", _ID),
    )
    _index("security_group_rules", "remote_group_id")
    _index("security_group_rules", "security_group_id")
    _create_resource(
        "routers",
        _required("admin_state_up", sa.Boolean()),
        sa.Column("gateway_port_id", _ID),
        _required("enable_snat", sa.Boolean()),
        _required("routes", _LONG_TEXT),
    )
    _create_resource(
        "floating_ips",
        _required("floating_network_id", _ID),
        _required("floating_ip_address", _ID),
        _required("floating_port_id", _ID),
        sa.Column("port_id", _ID),
        sa.Column("fixed_ip_address", _ID),
        sa.Column("router_id", _ID),
    )
    _index("floating_ips", "floating_ip_address")
    _index("floating_ips", "floating_network_id")
    _index("floating_ips", "port_id")
    _index("floating_ips", "router_id")
    _create_table(
        "networking_usage",
        _key("project_id", _ID),
        _key("kind", _ID),
        _required("amount", sa.BigInteger()),
    )


def _create_resource(table: str, *columns: sa.Column[Any] | sa.Constraint) -> None:
    _create_table(
        table,
        _key("id", _ID),
        _required("project_id", _ID),
        _required("name", _NAME),
        _required("description", _NAME),
        _required("tags", _LONG_TEXT),
        _required("created_at", sa.Double()),
        _required("updated_at", sa.Double()),
        _required("revision_number", sa.Integer()),
        *columns,
    )
    _index(table, "project_id", "id")


def _create_table(table: str, *columns: sa.Column[Any] | sa.Constraint) -> None:
    op.create_table(
        table,
        *columns,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_nopad_bin",
    )


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(("ix", table, *columns)), table, list(columns))
