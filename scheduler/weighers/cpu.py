"""Prefers the host with the most free CPU."""

from scheduler.rules import CPU
from scheduler.weighers.base import ResourceWeigher


class CpuWeigher(ResourceWeigher):
    resource = CPU
    multiplier_key = "cpu_weight_multiplier"
