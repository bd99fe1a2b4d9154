"""Prefers the host with the most free memory."""

from scheduler.rules import MEMORY
from scheduler.weighers.base import ResourceWeigher


class RamWeigher(ResourceWeigher):
    resource = MEMORY
    multiplier_key = "ram_weight_multiplier"
