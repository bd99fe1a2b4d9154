"""Avoids hosts whose builds have failed since their last success."""

from oslo_config.cfg import ConfigOpts

from scheduler.fleet import Hosts, Ints
from scheduler.rules import Request, Weigher


class BuildFailureWeigher(Weigher):
    shape_only = True

    def __init__(self, conf: ConfigOpts) -> None:
        self.multiplier = -conf.filter_scheduler.build_failure_weight_multiplier

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.failed_builds()
