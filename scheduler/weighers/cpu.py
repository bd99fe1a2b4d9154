"""Prefers the host with the most free CPU."""

from scheduler.fleet import CPU
from scheduler.weighers.resource import ResourceWeigher


class CpuWeigher(ResourceWeigher):
    resource = CPU
    option = "cpu_weight_multiplier"
