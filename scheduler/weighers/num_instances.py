"""Packs or spreads by the number of servers, whatever their sizes."""

from scheduler.rules import Hosts, Ints, Request
from scheduler.weighers.base import HostWeigher


class NumInstancesWeigher(HostWeigher):
    multiplier_key = "num_instances_weight_multiplier"

    def scores(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.claims()
