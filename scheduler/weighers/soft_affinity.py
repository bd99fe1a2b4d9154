"""Prefers the host with the most members of a soft-affinity group."""

from oslo_config.cfg import ConfigOpts

from hostler.model.groups import Policy
from scheduler.fleet import Hosts, Ints
from scheduler.rules import Request, Weigher


class SoftAffinityWeigher(Weigher):
    """Not normalised, so that one member counts the same in a group of any size."""

    def __init__(self, conf: ConfigOpts) -> None:
        self.multiplier = conf.filter_scheduler.soft_affinity_weight_multiplier

    def applies(self, request: Request) -> bool:
        return request.has_members and request.policy is Policy.SOFT_AFFINITY

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.pick(request.members)
