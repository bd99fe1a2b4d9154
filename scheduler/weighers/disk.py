"""Prefers the host with the most free disk."""

from scheduler.rules import DISK
from scheduler.weighers.resource import ResourceWeigher


class DiskWeigher(ResourceWeigher):
    resource = DISK
    multiplier_key = "disk_weight_multiplier"
