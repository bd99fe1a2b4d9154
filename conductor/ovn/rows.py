"""Northbound rows as plain values, and the columns of them that Hostler keeps."""

from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

Key = tuple[str, str]  # a resource's kind and id

SWITCH = "Logical_Switch"
SWITCH_PORT = "Logical_Switch_Port"
PORT_GROUP = "Port_Group"
ADDRESS_SET = "Address_Set"
ACL = "ACL"
DHCP_OPTIONS = "DHCP_Options"
ROUTER = "Logical_Router"
ROUTER_PORT = "Logical_Router_Port"
GATEWAY_CHASSIS = "Gateway_Chassis"
STATIC_ROUTE = "Logical_Router_Static_Route"
POLICY = "Logical_Router_Policy"
NAT = "NAT"

# With their defaults. An optional value is a list of at most one. Each table has external_ids too.
COLUMNS: dict[str, dict[str, Any]] = {
    SWITCH: {"name": "", "other_config": {}},
    SWITCH_PORT: {
        "name": "",
        "type": "",
        "options": {},
        "addresses": [],
        "port_security": [],
        "enabled": [],
        "tag_request": [],
        "dhcpv4_options": [],
        "dhcpv6_options": [],
    },
    PORT_GROUP: {"name": ""},
    ADDRESS_SET: {"name": "", "addresses": []},
    ACL: {"direction": "", "priority": 0, "match": "", "action": "", "options": {}},
    DHCP_OPTIONS: {"cidr": "", "options": {}},
    ROUTER: {"name": "", "enabled": [], "options": {}},
    ROUTER_PORT: {
        "name": "",
        "mac": "",
        "networks": [],
        "enabled": [],
        "options": {},
        "ipv6_ra_configs": {},
    },
    GATEWAY_CHASSIS: {"name": "", "chassis_name": "", "priority": 0},
    STATIC_ROUTE: {"ip_prefix": "", "nexthop": "", "policy": [], "route_table": ""},
    POLICY: {"priority": 0, "match": "", "action": ""},
    NAT: {"type": "", "external_ip": "", "logical_ip": "", "options": {}},
}
REFERENCES = {"dhcpv4_options", "dhcpv6_options"}

# The columns that list other rows. Each of those rows says where it is listed, so that adding one
# never needs the list.
LISTS = {
    SWITCH: ["ports", "acls"],
    PORT_GROUP: ["ports", "acls"],
    ROUTER: ["ports", "static_routes", "policies", "nat"],
    ROUTER_PORT: ["gateway_chassis"],
}

# In external_ids. The mark is on each row of Hostler's, and the others say what it is for.
MARK = ("hostler:managed", "true")
KIND, ID, PROJECT = "hostler:kind", "hostler:id", "hostler:project"


class Parent(NamedTuple):
    table: str
    uuid: str
    column: str


class Row(NamedTuple):
    table: str
    uuid: str
    columns: dict[str, Any]  # but for those that have their default. Sets are sorted lists
    parents: tuple[Parent, ...] = ()  # sorted


@lru_cache(4096)
def uuid_of(table: str, name: str) -> str:
    """Hostler chooses its rows' UUIDs, so one can refer to another without looking it up."""
    digits = blake2b(f"{table} {name}".encode(), digest_size=16).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def listed_in(table: str, name: str, column: str) -> Parent:
    return Parent(table, uuid_of(table, name), column)


def row(table: str, name: str, /, *parents: Parent, **columns: Any) -> Row:
    """`name` tells it from the others of its table, and is its column of that name, if any."""
    defaults = COLUMNS[table]
    if "name" in defaults:
        columns["name"] = name
    kept = {
        column: sorted(set(value)) if isinstance(value, list) else value
        for column, value in columns.items()
        if value != defaults[column]
    }
    return Row(table, uuid_of(table, name), kept, tuple(sorted(parents)))
