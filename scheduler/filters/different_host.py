"""The hint `different_host`: a server keeps away from all of the servers named."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class DifferentHostFilter(Filter):
    order = 25

    def applies(self, request: Request) -> bool:
        return bool(request.different_hosts)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.named(request.different_hosts)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        count = request.different_hosts.count(host.name(0))
        wants = "a host without the servers in its different_host hint"
        return [Reason("different-host", 0, count, Outlook.NOT_NOW, wants, f"has {count} of them")]
