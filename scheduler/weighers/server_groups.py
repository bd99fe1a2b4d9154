"""The soft policies of server groups.

Scores are not normalised, so that one member counts the same in a group of any size.
"""

from hostler.model.server_groups import GroupPolicy
from scheduler.rules import Hosts, Ints, Request
from scheduler.weighers.base import ConfiguredWeigher


class SoftAffinityWeigher(ConfiguredWeigher):
    """Prefers the host, rack or zone with the most members of a soft-affinity group."""

    multiplier_key = "soft_affinity_weight_multiplier"

    def applies(self, request: Request) -> bool:
        return request.has_members and request.policy is GroupPolicy.SOFT_AFFINITY

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.pick(request.members)


class SoftAntiAffinityWeigher(ConfiguredWeigher):
    """Prefers the host, rack or zone with the fewest members of a soft-anti-affinity group."""

    multiplier_key = "soft_anti_affinity_weight_multiplier"

    def applies(self, request: Request) -> bool:
        return request.has_members and request.policy is GroupPolicy.SOFT_ANTI_AFFINITY

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return -hosts.pick(request.members)
