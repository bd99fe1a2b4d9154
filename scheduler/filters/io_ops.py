"""A host has no more builds under way than `max_io_ops_per_host`."""

from scheduler.filters.base import LimitFilter
from scheduler.rules import Hosts, Ints


class IoOpsFilter(LimitFilter):
    reads_builds = True
    order = 140
    key = "max_io_ops_per_host"
    code = "io-ops-limit"
    what = "builds under way"

    def counts(self, hosts: Hosts) -> Ints:
        return hosts.builds()
