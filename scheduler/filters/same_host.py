"""The hint `same_host`: a server joins at least one of the servers named."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class SameHostFilter(Filter):
    order = 25

    def applies(self, request: Request) -> bool:
        return bool(request.hints.same_host)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.named(request.same_hosts)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants = "the host of a server in its same_host hint"
        has = "has none of them" if request.same_hosts else "has none of them, nor has any other"
        return [Reason("same-host", 1, 0, Outlook.NOT_NOW, wants, has)]
