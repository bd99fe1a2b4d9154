"""A server that names a host goes there or nowhere. Every other filter still has its say."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class RequestedHostFilter(Filter):
    order = 5

    def applies(self, request: Request) -> bool:
        return request.hints.host is not None

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.named([request.hints.host or ""])

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        need, wants = request.hints.host or "", "the host that was requested"
        return [Reason("other-host", need, host.name(0), Outlook.NEVER, wants, "is another")]
