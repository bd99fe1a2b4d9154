"""Prefers the host with the newest hypervisor."""

from scheduler.rules import Hosts, Request, Scores
from scheduler.weighers.base import HostWeigher


class HypervisorVersionWeigher(HostWeigher):
    """In proportion to the fleet's newest, so that a patch release does not outweigh resources."""

    multiplier_key = "hypervisor_version_weight_multiplier"

    def in_use(self, fleet: Hosts) -> bool:
        return len(_versions(fleet)) > 1

    def scores(self, hosts: Hosts, request: Request) -> Scores:
        newest = max(_versions(hosts.fleet())) or 1
        return hosts.platforms().number(lambda platform: platform.hypervisor_version / newest)


def _versions(hosts: Hosts) -> set[int]:
    return {platform.hypervisor_version for platform in hosts.platforms().distinct()}
