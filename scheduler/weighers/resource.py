"""What the weighers of CPU, memory and disk have in common."""

from typing import ClassVar

from scheduler.rules import Hosts, Request, Scores
from scheduler.weighers.configured import HostWeigher


class ResourceWeigher(HostWeigher):
    """What a host has to spare, as a share of the fleet's largest host: from 0 to 1."""

    resource: ClassVar[int]

    def scores(self, hosts: Hosts, request: Request) -> Scores:
        return hosts.spare(self.resource) / (hosts.largest(self.resource) or 1)

    def score(self, host: Hosts, request: Request) -> float:
        return int(host.spare(self.resource).item()) / (host.largest(self.resource) or 1)
