"""The members of an affinity group share a host, a rack or a zone."""

from hostler.model.server_groups import GroupPolicy, Scope
from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class AffinityFilter(Filter):
    order = 20

    def applies(self, request: Request) -> bool:
        return request.has_members and request.policy is GroupPolicy.AFFINITY

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.pick(request.members) > 0

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        assert request.group is not None
        scope = request.group.scope
        has = "has 0 members" if scope is Scope.HOST else f"is in a {scope} with 0 members"
        wants = f"the {scope} of its affinity group"
        return [Reason("affinity", 1, 0, Outlook.NOT_NOW, wants, has)]
