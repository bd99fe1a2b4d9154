"""Weighs hosts by their counts of servers, builds and failed builds."""

from scheduler.rules import Hosts, Ints, Request
from scheduler.weighers.base import HostWeigher


class NumInstancesWeigher(HostWeigher):
    """Packs or spreads by the number of servers, whatever their sizes."""

    multiplier_key = "num_instances_weight_multiplier"

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.claims()


class IoOpsWeigher(HostWeigher):
    """With a negative multiplier, avoids hosts that have builds under way.

    Off by default: a build holds a claim, so the resource weighers already count it.
    """

    reads_builds = True
    multiplier_key = "io_ops_weight_multiplier"

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.builds()


class BuildFailureWeigher(HostWeigher):
    """Avoids hosts whose builds have failed since their last success."""

    multiplier_key = "build_failure_weight_multiplier"

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return -hosts.failed_builds()
