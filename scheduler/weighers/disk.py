"""Prefers the host with the most free disk."""

from scheduler.rules import DISK, Hosts, Request, Scores
from scheduler.weighers.base import ResourceWeigher


class DiskWeigher(ResourceWeigher):
    resource = DISK
    multiplier_key = "disk_weight_multiplier"
    reads_pools = True

    def scores(self, hosts: Hosts, request: Request) -> Scores:
        return hosts.within_pool(hosts.spare(DISK)) / (hosts.largest(DISK) or 1)
