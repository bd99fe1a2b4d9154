"""The hard policies of server groups."""

from hostler.model.server_groups import GroupPolicy, Scope
from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class AffinityFilter(Filter):
    """The members of an affinity group share a host, a rack or a zone."""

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


class AntiAffinityFilter(Filter):
    """A host, rack or zone takes no more members of an anti-affinity group than its limit."""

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


class RackFilter(Filter):
    """A hard policy about racks can be kept only on hosts whose rack is known."""

    order = 15

    def applies(self, request: Request) -> bool:
        group = request.group
        return group is not None and group.scope is Scope.RACK and group.policy.hard

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.racks().test(lambda rack: rack is not None)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants = "a host in a rack, since that is its group's scope"
        return [Reason("no-rack", "a rack", "none", Outlook.NEVER, wants, "declares no rack")]
