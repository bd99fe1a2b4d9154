"""Prefers the host, rack or zone with the most members of a soft-affinity group."""

from hostler.model.server_groups import GroupPolicy
from scheduler.rules import Hosts, Ints, Request
from scheduler.weighers.base import ConfiguredWeigher


class SoftAffinityWeigher(ConfiguredWeigher):
    """Not normalised, so that one member counts the same in a group of any size."""

    multiplier_key = "soft_affinity_weight_multiplier"

    def applies(self, request: Request) -> bool:
        return request.has_members and request.policy is GroupPolicy.SOFT_AFFINITY

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.pick(request.members)
