"""Prefers the host with the most free memory."""

from scheduler.fleet import MEMORY
from scheduler.weighers.resource import ResourceWeigher


class RamWeigher(ResourceWeigher):
    resource = MEMORY
    option = "ram_weight_multiplier"
