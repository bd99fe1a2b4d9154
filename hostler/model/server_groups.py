"""Server groups, and the test that the late check applies."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from msgspec import Struct


class GroupPolicy(StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"

    @property
    def hard(self) -> bool:
        return self in (GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY)


class Scope(StrEnum):
    """The failure domain that a group's policy is about."""

    HOST = "host"
    RACK = "rack"
    ZONE = "zone"


class Group(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    project_id: str
    user_id: str
    policy: GroupPolicy
    max_server_per_host: int | None = None
    scope: Scope = Scope.HOST

    @property
    def limit(self) -> int:
        """How many members anti-affinity allows in one host, rack or zone."""
        return self.max_server_per_host or 1


class Peer(Struct, frozen=True):
    """Another member of the group, and a host where it is."""

    server_id: str
    host: str


class GroupCheck(Struct, frozen=True):
    """The answer to the upcall: peers are the members that came first or that a host reported."""

    group: Group
    members: tuple[str, ...]
    peers: tuple[Peer, ...]
    domains: dict[str, str] = {}  # the rack or zone of each host named, if the scope is one


def is_near(peer: Peer, host: str, domains: Mapping[str, str]) -> bool:
    """Whether it is on that host, or in the same one of these racks or zones."""
    return peer.host == host or (host in domains and domains.get(peer.host) == domains[host])


def violates(group: Group, host: str, peers: Iterable[Peer], domains: Mapping[str, str]) -> bool:
    """Whether one more member on this host would break the group's hard policy."""
    if group.policy is GroupPolicy.AFFINITY:
        return not all(is_near(peer, host, domains) for peer in peers)
    if group.policy is GroupPolicy.ANTI_AFFINITY:
        near = {peer.server_id for peer in peers if is_near(peer, host, domains)}
        return len(near) >= group.limit
    return False
