"""Security groups and their rules."""

from enum import StrEnum

from hostler.model.networking.resources import Resource

DEFAULT_GROUP = "default"


class Direction(StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"


class Ethertype(StrEnum):
    IPV4 = "IPv4"
    IPV6 = "IPv6"


class SecurityGroup(Resource, frozen=True, kw_only=True):
    kind = "security_group"


class SecurityGroupRule(Resource, frozen=True, kw_only=True):
    """None stands for any. A rule never changes; its group is revised as it comes and goes."""

    kind = "security_group_rule"

    security_group_id: str
    direction: Direction
    ethertype: Ethertype = Ethertype.IPV4
    protocol: str | None = None  # a name or a number, as it was given
    protocol_number: int | None = None
    port_range_min: int | None = None  # for ICMP, the type
    port_range_max: int | None = None  # for ICMP, the code
    remote_ip_prefix: str | None = None
    remote_group_id: str | None = None
