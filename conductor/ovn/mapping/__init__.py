"""The pure function from the ledger's rows to OVN's."""

from collections.abc import Callable, Iterable
from typing import Any

from conductor.ovn.mapping import networks, ports, routers, security_groups
from conductor.ovn.mapping.values import ADDRESS_PAIRS, Facts, Rendering
from conductor.ovn.rows import (
    DHCP_OPTIONS,
    GATEWAY_CHASSIS,
    ID,
    KIND,
    MARK,
    PROJECT,
    REFERENCES,
    Key,
    Row,
)
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Port
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.networking.security_groups import SecurityGroup, SecurityGroupRule
from hostler.model.networking.subnets import Subnet

# Each kind comes after those that it needs, and rules come before the ports that they govern.
_RENDERERS: dict[str, Callable[[Facts, str], Rendering | None]] = {
    Network.kind: networks.network,
    Subnet.kind: networks.subnet,
    SecurityGroup.kind: security_groups.group,
    ADDRESS_PAIRS: security_groups.address_pairs,
    SecurityGroupRule.kind: security_groups.rule,
    Router.kind: routers.router,
    Port.kind: ports.port,
    FloatingIp.kind: routers.floating_ip,
}
KINDS = list(_RENDERERS)


def render(facts: Facts, key: Key) -> Rendering:
    """A resource that is gone has no rows, nor has one that is no concern of OVN's."""
    kind, id_ = key
    rendering = (kind in _RENDERERS and _RENDERERS[kind](facts, id_)) or Rendering("", [])
    marks = {MARK[0]: MARK[1], KIND: kind, ID: id_, PROJECT: rendering.project_id}
    for row in rendering.rows:
        row.columns["external_ids"] = marks
    return rendering


def changes_access(old: Iterable[Row], new: Iterable[Row]) -> bool:
    """Whether they differ in more than chassis and DHCP, which change for many at once."""
    return _access(old) != _access(new)


def _access(rows: Iterable[Row]) -> dict[str, Any]:
    ignored = {"options", *REFERENCES}
    return {
        row.uuid: (row.parents, {k: v for k, v in row.columns.items() if k not in ignored})
        for row in rows
        if row.table not in (DHCP_OPTIONS, GATEWAY_CHASSIS)
    }
