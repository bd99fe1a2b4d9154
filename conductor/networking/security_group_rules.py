"""The rules of security groups."""

from collections import Counter
from collections.abc import Hashable, Sequence
from ipaddress import ip_interface, ip_network

from conductor.context import Context
from conductor.networking import common
from conductor.networking.common import Fields, Kind
from conductor.networking.default_groups import default_id_for
from conductor.networking.quotas import require_room
from conductor.networking.security_groups import SECURITY_GROUPS
from hostler.ledger.networking import resources
from hostler.ledger.networking.security_groups import note_changed_rules
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.networking import protocols
from hostler.model.networking.security_groups import (
    Direction,
    Ethertype,
    SecurityGroup,
    SecurityGroupRule,
)

MOST_RULES = 1000  # of one group, whatever the quota
_NUMBERS = protocols.PROTOCOLS | {str(number): number for number in range(256)}


def details_of(rule: SecurityGroupRule) -> Fields:
    prefix = rule.remote_ip_prefix
    return {
        "normalized_cidr": prefix and str(ip_network(prefix, strict=False)),
        "belongs_to_default_sg": rule.security_group_id == default_id_for(rule.project_id),
    }


def _create(context: Context, tx: Transaction, wanted: list[Fields]) -> list[SecurityGroupRule]:
    named = dict.fromkeys(fields["security_group_id"] for fields in wanted)
    groups = {id_: common.authorized(context, tx, SECURITY_GROUPS, id_) for id_ in named}
    new = [_rule(context, tx, groups[fields["security_group_id"]], fields) for fields in wanted]
    # A rule is of its group's project, which an admin need not have named.
    for project_id, count in Counter(rule.project_id for rule in new).items():
        require_room(tx, context.conf, project_id, SecurityGroupRule.kind, count)
    group_ids = {rule.security_group_id for rule in new}
    _check_together(resources.security_group_rules.having(tx, "security_group_id", group_ids), new)
    resources.security_group_rules.add(tx, new)
    note_changed_rules(tx, group_ids)
    return new


def _delete(context: Context, tx: Transaction, stored: SecurityGroupRule) -> None:
    resources.security_group_rules.delete(tx, [stored])
    note_changed_rules(tx, [stored.security_group_id])


def _rule(context: Context, db: Reader, group: SecurityGroup, fields: Fields) -> SecurityGroupRule:
    if fields["project_id"] not in (group.project_id, context.caller.project_id):
        raise bad_field("project_id", "that of the rule's security group")
    ethertype = Ethertype(f"IPv{fields.get('ethertype', Ethertype.IPV4)[-1]}")  # in any case
    protocol = None if fields.get("protocol") in (None, "") else str(fields["protocol"]).lower()
    checked: Fields = {
        "project_id": group.project_id,
        "direction": Direction(fields["direction"]),
        "ethertype": ethertype,
        "protocol": protocol,
        "protocol_number": _protocol_number(protocol, ethertype),
        "remote_ip_prefix": _prefix(fields.get("remote_ip_prefix"), ethertype),
    }
    rule = SecurityGroupRule(**fields | checked)
    _check_ports(rule.protocol_number, rule.port_range_min, rule.port_range_max)
    if rule.remote_group_id:
        if rule.remote_ip_prefix:
            raise Invalid("Only one of remote_ip_prefix and remote_group_id may be given.")
        remote = common.find(context, db, SECURITY_GROUPS, rule.remote_group_id)
        if remote.project_id != group.project_id:
            raise bad_field("remote_group_id", "a security group of the same project")
    return rule


def _protocol_number(protocol: str | None, ethertype: Ethertype) -> int | None:
    if protocol is None or protocol in protocols.ANY_PROTOCOL:
        return None
    if (number := _NUMBERS.get(protocol)) is None:
        names = ", ".join(protocols.PROTOCOLS)
        raise bad_field("protocol", f"a number from 0 to 255, or one of: any, {names}")
    if ethertype is Ethertype.IPV6:
        return protocols.IPV6_ICMP if number == protocols.ICMP else number
    if number in protocols.ONLY_IPV6:
        raise Invalid(f"Invalid ethertype {ethertype} for protocol {protocol}.")
    return number


def _prefix(text: str | None, ethertype: Ethertype) -> str | None:
    """It keeps any bits of a host, since clients compare it with what they gave."""
    if not text:
        return None
    try:
        prefix = ip_interface(text)
    except ValueError:
        prefix = None
    if prefix is None or "%" in text:
        raise bad_field("remote_ip_prefix", "an IP address or a CIDR")
    if f"IPv{prefix.version}" != ethertype:
        raise Invalid(f"Conflicting value ethertype {ethertype} for CIDR {prefix}.")
    return str(prefix)


def _check_ports(protocol: int | None, least: int | None, most: int | None) -> None:
    """Clients look for some of these words, which are Neutron's."""
    if least is None and most is None:
        return
    if protocol in (protocols.ICMP, protocols.IPV6_ICMP):
        for name, value in ("type (port-range-min)", least), ("code (port-range-max)", most):
            if value is not None and not 0 <= value <= 255:
                raise Invalid(f"Invalid value for ICMP {name} {value}: it must be 0 to 255.")
        if least is None:
            raise Invalid("An ICMP code is given, but the ICMP type (port-range-min) is missing.")
    elif protocol in protocols.WITH_PORTS:
        for port in least, most:
            if port is not None and not 1 <= port <= 65535:
                raise Invalid(f"Invalid value for port {port}: it must be 1 to 65535.")
        if least is None or most is None or least > most:
            raise Invalid("Give both ends of the range: port_range_min must be <= port_range_max.")
    else:
        raise Invalid("A port range needs the protocol tcp, udp or sctp, or icmp for its type.")


def _check_together(stored: Sequence[SecurityGroupRule], new: Sequence[SecurityGroupRule]) -> None:
    wanted = {_meaning(rule) for rule in new}
    if len(wanted) < len(new):
        raise Conflict("The request has one security group rule twice.").named(
            "DuplicateSecurityGroupRuleInPost"
        )
    for rule in stored:
        if _meaning(rule) in wanted:
            raise Conflict(f"Security group rule already exists. Rule id is {rule.id}.").named(
                "SecurityGroupRuleExists"
            )
    counts = Counter(rule.security_group_id for rule in (*stored, *new))
    if max(counts.values()) > MOST_RULES:
        raise Conflict(f"A security group may have at most {MOST_RULES} rules.")


def _meaning(rule: SecurityGroupRule) -> Hashable:
    """Equal for two rules of a group that differ only in how they are written."""
    ports = rule.port_range_min, rule.port_range_max
    prefix = rule.remote_ip_prefix and ip_network(rule.remote_ip_prefix, strict=False)
    return (
        rule.security_group_id,
        rule.direction,
        rule.ethertype,
        rule.protocol_number,
        (None, None) if ports == protocols.ALL_PORTS else ports,
        prefix if prefix and prefix.prefixlen else None,
        rule.remote_group_id,
    )


SECURITY_GROUP_RULES = Kind(
    rows=resources.security_group_rules,
    title="Security group rule",
    create=_create,
    delete=_delete,
    details=lambda context, db, some: {rule.id: details_of(rule) for rule in some},
)
