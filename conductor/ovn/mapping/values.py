"""What the mapping takes and gives, and its names for things in OVN."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from conductor.ovn.rows import Key, Row
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Binding, Port
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.networking.security_groups import SecurityGroup, SecurityGroupRule
from hostler.model.networking.subnets import Subnet

# Kinds of key that are not resources.
ADDRESS_PAIRS = "address_pairs"  # of a security group's members, by the group's id
HOST = "host"
GATEWAYS: Key = ("gateways", "")

# OVN takes "no chassis" to mean "any", so this stands in for it.
NO_CHASSIS = "hostler-no-chassis"

Gateways = Mapping[str, frozenset[str]]  # by chassis, the physical networks that it reaches


class Facts(Struct, kw_only=True):
    """Some of the ledger at one moment, by id, and what else the rows depend on."""

    networks: dict[str, Network] = {}  # but for declared ones
    subnets: dict[str, Subnet] = {}
    groups: dict[str, SecurityGroup] = {}
    address_pairs: dict[str, list[str]] = {}
    rules: dict[str, SecurityGroupRule] = {}
    routers: dict[str, Router] = {}
    router_ports: dict[str, list[Port]] = {}  # by router
    ports: dict[str, Port] = {}
    # By a network and an address on it: the port that only reserves it, and those that may use it.
    reservations: dict[tuple[str, str], str] = {}
    users: dict[tuple[str, str], set[str]] = {}
    bindings: dict[str, Binding] = {}
    floating_ips: dict[str, FloatingIp] = {}
    chassis: dict[str, str] = {}  # by host
    gateways: Gateways | None = None  # None until the southbound database has been read
    scheduled: dict[str, list[str]] = {}  # by router, its present gateway chassis, the best first
    dns_servers: Sequence[str] = ()


class Rendering(NamedTuple):
    project_id: str
    rows: list[Row]
    needs: Sequence[Key] = ()  # what must be written in the same transaction
    follows: Sequence[Key] = ()  # what these rows hold a copy of


def switch_name(network_id: str) -> str:
    return f"network-{network_id}"


def router_name(router_id: str) -> str:
    return f"router-{router_id}"


def router_port_name(port_id: str) -> str:
    return f"lrp-{port_id}"


def group_name(group_id: str) -> str:
    return _identifier("sg", group_id)


def drop_group_name(network_id: str) -> str:
    return _identifier("drop", network_id)


def pairs_name(group_id: str, family: str) -> str:
    return f"{_identifier('pairs', group_id)}_{family}"


def braced(items: Sequence[str]) -> str:
    return "{" + ", ".join(items) + "}"


def _identifier(prefix: str, id_: str) -> str:
    """A name in a match may have no dash."""
    return f"{prefix}_{id_.replace('-', '_')}"
