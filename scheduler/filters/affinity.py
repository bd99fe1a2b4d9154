"""The members of an affinity group share a host."""

from hostler.model.decisions import Outlook, Reason
from hostler.model.groups import Policy
from scheduler.fleet import Hosts, Mask
from scheduler.rules import Filter, Request, hosts_left


class AffinityFilter(Filter):
    order = 20

    def applies(self, request: Request) -> bool:
        return request.has_members and request.policy is Policy.AFFINITY

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.pick(request.members) > 0

    def reason(self, host: Hosts, request: Request) -> Reason:
        return Reason("affinity", 1, 0, Outlook.NOT_NOW)

    def sentence(self, reason: Reason, count: int) -> str:
        return f"It must join its affinity group, and {hosts_left(count)} has 0 members."
