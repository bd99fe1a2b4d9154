"""A host takes no more servers than `max_instances_per_host`."""

from scheduler.filters.base import LimitFilter
from scheduler.rules import Hosts, Ints


class NumInstancesFilter(LimitFilter):
    order = 130
    key = "max_instances_per_host"
    code = "instance-limit"
    what = "servers"

    def counts(self, hosts: Hosts) -> Ints:
        return hosts.claims()
