"""Prefers the host with the most free disk."""

from scheduler.fleet import DISK
from scheduler.weighers.resource import ResourceWeigher


class DiskWeigher(ResourceWeigher):
    resource = DISK
    option = "disk_weight_multiplier"
