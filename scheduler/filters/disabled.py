"""A host that an operator has disabled takes no server."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class DisabledFilter(Filter):
    shape_only = True
    order = 80

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.enabled()

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants, has = "an enabled host", "is disabled"
        return [Reason("disabled", "enabled", "disabled", Outlook.NOT_NOW, wants, has)]
