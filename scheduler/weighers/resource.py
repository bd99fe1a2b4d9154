"""What the weighers of CPU, memory and disk have in common."""

from typing import ClassVar

from oslo_config.cfg import ConfigOpts

from scheduler.fleet import Hosts, Scores
from scheduler.rules import Request, Weigher


class ResourceWeigher(Weigher):
    """What is free, as a share of the fleet's largest capacity: from 0 to 1."""

    shape_only = True
    resource: ClassVar[int]
    option: ClassVar[str]

    def __init__(self, conf: ConfigOpts) -> None:
        self.multiplier = conf.filter_scheduler[self.option]

    def scores(self, hosts: Hosts, request: Request) -> Scores:
        return hosts.free(self.resource) / (hosts.largest(self.resource) or 1)
