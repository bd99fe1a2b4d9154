"""Server groups, and the test that the late check applies."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Policy(StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"

    @property
    def hard(self) -> bool:
        return self in (Policy.AFFINITY, Policy.ANTI_AFFINITY)


class Group(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    project_id: str
    user_id: str
    policy: Policy
    max_server_per_host: int | None = None

    @property
    def limit(self) -> int:
        """How many members anti-affinity allows on one host."""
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


def violates(group: Group, host: str, peers: Iterable[Peer]) -> bool:
    """Whether one more member on this host would break the group's hard policy."""
    if group.policy is Policy.AFFINITY:
        return any(peer.host != host for peer in peers)
    if group.policy is Policy.ANTI_AFFINITY:
        return len({peer.server_id for peer in peers if peer.host == host}) >= group.limit
    return False
