"""Avoids hosts whose builds have failed since their last success."""

from scheduler.rules import Hosts, Ints, Request
from scheduler.weighers.base import HostWeigher


class BuildFailureWeigher(HostWeigher):
    multiplier_key = "build_failure_weight_multiplier"

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return -hosts.failed_builds()
