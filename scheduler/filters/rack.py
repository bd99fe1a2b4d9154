"""A hard policy about racks can be kept only on hosts whose rack is known."""

from hostler.model.server_groups import Scope
from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class RackFilter(Filter):
    order = 15

    def applies(self, request: Request) -> bool:
        group = request.group
        return group is not None and group.scope is Scope.RACK and group.policy.hard

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.racks().test(lambda rack: rack is not None)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants = "a host in a rack, since that is its group's scope"
        return [Reason("no-rack", "a rack", "none", Outlook.NEVER, wants, "declares no rack")]
