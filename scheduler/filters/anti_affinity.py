"""A host, rack or zone takes no more members of an anti-affinity group than the group allows."""

from hostler.model.server_groups import GroupPolicy, Scope
from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class AntiAffinityFilter(Filter):
    order = 200

    def applies(self, request: Request) -> bool:
        return request.policy is GroupPolicy.ANTI_AFFINITY

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        assert request.group is not None
        return hosts.pick(request.members) < request.group.limit

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        """The need is the member count with this server, and the supply is the limit."""
        assert request.group is not None
        scope, limit = request.group.scope, request.group.limit
        members = int(host.pick(request.members)[0])
        wants = f"room in its anti-affinity group, which allows {limit} per {scope}"
        has = f"has {members}" if scope is Scope.HOST else f"is in a {scope} that has {members}"
        return [Reason("anti-affinity", members + 1, limit, Outlook.NOT_NOW, wants, has)]
