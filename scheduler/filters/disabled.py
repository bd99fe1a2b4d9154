"""A host that an operator has disabled takes no server."""

from hostler.model.decisions import Outlook, Reason
from scheduler.fleet import Hosts, Mask
from scheduler.rules import Filter, Request, hosts_left


class DisabledFilter(Filter):
    shape_only = True
    order = 40

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.enabled()

    def reason(self, host: Hosts, request: Request) -> Reason:
        return Reason("disabled", "enabled", "disabled", Outlook.NOT_NOW)

    def sentence(self, reason: Reason, count: int) -> str:
        return f"It needs an enabled host, and {hosts_left(count)} is disabled."
