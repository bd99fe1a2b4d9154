"""A host takes no more members of an anti-affinity group than the group allows."""

from hostler.model.decisions import Outlook, Reason
from hostler.model.groups import Policy
from scheduler.fleet import Hosts, Mask
from scheduler.rules import Filter, Request, hosts_left


class AntiAffinityFilter(Filter):
    order = 200

    def applies(self, request: Request) -> bool:
        return request.policy is Policy.ANTI_AFFINITY

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.pick(request.members) < _limit(request)

    def reason(self, host: Hosts, request: Request) -> Reason:
        """The need is the member count with this server, and the supply is the limit."""
        members = int(host.pick(request.members)[0])
        return Reason("anti-affinity", members + 1, _limit(request), Outlook.NOT_NOW)

    def sentence(self, reason: Reason, count: int) -> str:
        return (
            f"Its anti-affinity group allows {reason.supply} per host, "
            f"and {hosts_left(count)} has that many."
        )


def _limit(request: Request) -> int:
    assert request.group is not None
    return request.group.limit
