"""A server does not go back to a host where its build failed."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class RetryFilter(Filter):
    order = 90

    def applies(self, request: Request) -> bool:
        return bool(request.failed_hosts)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.named(request.failed_hosts)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants, has = "a host that it has not tried", "has turned it away"
        return [Reason("already-tried", "untried", "tried", Outlook.NOT_NOW, wants, has)]
