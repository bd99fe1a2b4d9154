"""Networks, subnets, ports, security groups, routers and floating IPs become rows."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from functools import partial
from ipaddress import ip_interface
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
_PAGE = 500  # servers


def upgrade() -> None:
    _create_tables()
    op.add_column("servers", sa.Column("plugged_port_id", _ID))
    _turn_nics_into_ports()
    op.drop_table("addresses")


def _create_tables() -> None:
    op.add_column("changes", sa.Column("networking", _LONG_TEXT))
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
        _required("projects", _LONG_TEXT),
    )
    _index("networks", "physical_network")
    _index("networks", "shared", "id")
    _index("networks", "external", "id")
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
        _required("placed_by_admin", sa.Boolean()),
        sa.UniqueConstraint("mac_address", "network_id", name="uq_ports_mac_address_network_id"),
    )
    _index("ports", "device_id")
    _index("ports", "name")
    _index("ports", "network_id", "id")
    _index("ports", "project_id", "network_id", "id")
    _index("ports", "server_id", "network_id", "project_id")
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
        "group_address_pairs",
        _key("security_group_id", _ID),
        _key("ip_address", _ID),
        _key("port_id", _ID),
    )
    _index("group_address_pairs", "ip_address")
    _index("group_address_pairs", "port_id")
    _create_table(
        "ovn_status",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        _required("cloud_id", _ID),
        _required("writer", _ID),
        _required("writer_name", _NAME),
        _required("seen_at", sa.Double()),
        sa.Column("problem", _NAME),
        _required("synced_at", sa.Double()),
        _required("behind", _LONG_TEXT),
        _required("refused", _LONG_TEXT),
        _required("backlog", sa.Integer()),
        _required("full_sync_wanted", sa.Boolean()),
    )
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


def _turn_nics_into_ports() -> None:
    """Networks and subnets get what NICs tell of them. A conductor adds what their sections say."""
    subnets: dict[str, dict[str, Any]] = {}
    macs: set[tuple[str, str]] = set()
    usage: Counter[tuple[str, str]] = Counter()
    servers = _table("servers", "id", "nics")
    relink = servers.update().where(servers.c.id == sa.bindparam("server"))
    for page in _servers_with_nics():
        claims = _claimed_addresses([server.id for server in page])
        ports, fixed_ips, linked = [], [], []
        for server in page:
            for nic in (nics := json.loads(server.nics)):
                # What was given twice stays with one holder, and the audit reports the other.
                if (nic["network_id"], nic["mac"]) in macs:
                    continue
                macs.add((nic["network_id"], nic["mac"]))
                # It begins as its server's does, and so sorts by age.
                nic["port_id"] = f"{server.id[:18]}-8000-{nic['mac'].replace(':', '')}"
                fixed = []
                for address in map(ip_interface, nic.get("addresses", ())):
                    subnet = _subnet(nic["network_id"], str(address.network), address.version)
                    subnets[subnet["id"]] = subnet
                    fixed.append({"subnet_id": subnet["id"], "ip_address": str(address.ip)})
                    if number := claims.pop((server.id, str(address.ip)), None):
                        holder = {"subnet_id": subnet["id"], "port_id": nic["port_id"]}
                        fixed_ips.append({"scope": "", "number": number, **holder})
                ports.append(_port(server, nic, fixed))
                usage[server.project_id, "port"] += 1
            linked.append({"server": server.id, "nics": _packed(nics)})
        _insert("ports", ports)
        _insert("fixed_ips", fixed_ips)
        op.get_bind().execute(relink, linked)
    networks = [_network(id_) for id_ in sorted({network_id for network_id, _ in macs})]
    _insert("networks", networks)
    _insert("subnets", list(subnets.values()))
    usage.update({("", "network"): len(networks), ("", "subnet"): len(subnets)})
    _insert(
        "networking_usage",
        [{"project_id": id_, "kind": kind, "amount": n} for (id_, kind), n in usage.items() if n],
    )


def _servers_with_nics() -> Iterator[list[Any]]:
    """Those that hold theirs, as a deleted one does while a host that is away has its guest."""
    servers = _table("servers", "id", "project_id", "created_at", "nics", "host", "holds_quota")
    left_behind = sa.exists().where(_table("leftovers", "server_id").c.server_id == servers.c.id)
    holds = (servers.c.holds_quota == sa.true()) | servers.c.host.is_not(None) | left_behind
    query = sa.select(servers).where(holds, servers.c.nics != "[]").order_by(servers.c.id)
    last = ""
    while page := op.get_bind().execute(query.where(servers.c.id > last).limit(_PAGE)).all():
        yield list(page)
        last = page[-1].id


def _claimed_addresses(server_ids: list[str]) -> dict[tuple[str, str], str]:
    addresses = _table("addresses", "server_id", "address", "number")
    rows = op.get_bind().execute(sa.select(addresses).where(addresses.c.server_id.in_(server_ids)))
    return {(server_id, address): number for server_id, address, number in rows}


def _port(server: Any, nic: dict[str, Any], fixed_ips: list[dict[str, str]]) -> dict[str, Any]:
    return _resource(nic["port_id"], server.project_id, server.created_at) | {
        "network_id": nic["network_id"],
        "mac_address": nic["mac"],
        "fixed_ips": _packed(fixed_ips),
        **dict.fromkeys(("security_group_ids", "allowed_address_pairs", "extra_dhcp_opts"), "[]"),
        **dict.fromkeys(("admin_state_up", "delete_with_server", "predates_anti_spoofing"), True),
        **dict.fromkeys(("device_id", "server_id"), server.id),
        "device_owner": "compute:nova",
        **dict.fromkeys(("port_security_enabled", "placed_by_admin"), False),
    }


def _network(id_: str) -> dict[str, Any]:
    flags = "admin_state_up", "port_security_enabled", "shared", "external", "is_default"
    known = {"name": id_, "network_type": "bridge", "mtu": 1500, "anti_spoofing": "new"}
    known["projects"] = "[]"
    return _resource(id_, "", time.time()) | known | dict.fromkeys(flags, False)


def _subnet(network_id: str, cidr: str, version: int) -> dict[str, Any]:
    return _resource(str(uuid.uuid5(uuid.UUID(network_id), cidr)), "", time.time()) | {
        "network_id": network_id,
        "ip_version": version,
        "cidr": cidr,
        "enable_dhcp": False,
        **dict.fromkeys(("allocation_pools", "dns_nameservers", "host_routes"), "[]"),
    }


def _resource(id_: str, project_id: str, created_at: float) -> dict[str, Any]:
    blank = {"name": "", "description": "", "tags": "[]", "revision_number": 1}
    times = {"created_at": created_at, "updated_at": created_at}
    return {"id": id_, "project_id": project_id} | blank | times


def _packed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns))


def _insert(table: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        op.get_bind().execute(_table(table, *rows[0]).insert(), rows)
