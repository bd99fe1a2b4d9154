"""With a negative multiplier, avoids hosts that have builds under way."""

from scheduler.rules import Hosts, Ints, Request
from scheduler.weighers.base import HostWeigher


class IoOpsWeigher(HostWeigher):
    """Off by default: a build holds a claim, so the resource weighers already count it."""

    reads_builds = True
    multiplier_key = "io_ops_weight_multiplier"

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.builds()
