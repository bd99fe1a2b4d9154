"""A security group is a port group, and each of its rules is an ACL."""

from collections.abc import Iterator
from ipaddress import ip_network

from conductor.ovn.mapping.acls import FROM_PORT, TO_PORT, Priority, acl
from conductor.ovn.mapping.values import ADDRESS_PAIRS, Facts, Rendering, group_name, pairs_name
from conductor.ovn.rows import ADDRESS_SET, PORT_GROUP, listed_in, row
from hostler.model.networking.security_groups import (
    Direction,
    Ethertype,
    SecurityGroup,
    SecurityGroupRule,
)

_WITH_PORTS = {6: "tcp", 17: "udp", 132: "sctp"}
_ICMP = {("ip4", 1): "icmp4", ("ip6", 58): "icmp6"}


def group(facts: Facts, id_: str) -> Rendering | None:
    if (group := facts.groups.get(id_)) is None:
        return None
    return Rendering(group.project_id, [row(PORT_GROUP, group_name(id_))])


def address_pairs(facts: Facts, id_: str) -> Rendering | None:
    """OVN keeps the sets of the members' own addresses, and these are the rest.

    A pair for every address is left out. It lets a port forward, and nobody means by it that all
    the world should count as a member.
    """
    if (group := facts.groups.get(id_)) is None:
        return None
    prefixes = [ip_network(each, strict=False) for each in facts.address_pairs[id_]]
    rows = [
        row(
            ADDRESS_SET,
            pairs_name(id_, f"ip{version}"),
            addresses=[str(p) for p in prefixes if p.version == version and p.prefixlen],
        )
        for version in (4, 6)
    ]
    return Rendering(group.project_id, rows, follows=[(SecurityGroup.kind, id_)])


def rule(facts: Facts, id_: str) -> Rendering | None:
    rule = facts.rules.get(id_)
    if rule is None or rule.security_group_id not in facts.groups:
        return None
    needs = [(SecurityGroup.kind, rule.security_group_id)]
    if remote := rule.remote_group_id:
        if remote not in facts.groups:
            return None
        needs += [(SecurityGroup.kind, remote), (ADDRESS_PAIRS, remote)]
    direction = TO_PORT if rule.direction is Direction.INGRESS else FROM_PORT
    parent = listed_in(PORT_GROUP, group_name(rule.security_group_id), "acls")
    match = " && ".join(_conditions(rule))
    allow = acl(id_, parent, direction, Priority.RULE, match, "allow-related")
    return Rendering(rule.project_id, [allow], needs)


def _conditions(rule: SecurityGroupRule) -> Iterator[str]:
    ingress = rule.direction is Direction.INGRESS
    family = "ip4" if rule.ethertype is Ethertype.IPV4 else "ip6"
    peer = f"{family}.{'src' if ingress else 'dst'}"
    yield f"{'outport' if ingress else 'inport'} == @{group_name(rule.security_group_id)}"
    yield family
    if rule.remote_ip_prefix and (prefix := ip_network(rule.remote_ip_prefix, False)).prefixlen:
        yield f"{peer} == {prefix}"
    if remote := rule.remote_group_id:
        yield f"{peer} == {{${group_name(remote)}_{family}, ${pairs_name(remote, family)}}}"
    if rule.protocol_number is not None:
        yield from _of_protocol(family, rule.protocol_number, rule)


def _of_protocol(family: str, number: int, rule: SecurityGroupRule) -> Iterator[str]:
    low, high = rule.port_range_min, rule.port_range_max
    if name := _ICMP.get((family, number)):
        yield name
        if low is not None:
            yield f"{name}.type == {low}"
        if high is not None:
            yield f"{name}.code == {high}"
    elif name := _WITH_PORTS.get(number):
        yield name
        if low is not None and low == high:
            yield f"{name}.dst == {low}"
        elif low is not None or high is not None:
            yield f"{low or 0} <= {name}.dst <= {65535 if high is None else high}"
    elif low is None and high is None:
        yield f"ip.proto == {number}"
    else:
        raise ValueError(f"OVN cannot match the ports of protocol {number}")
