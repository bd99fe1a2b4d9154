"""A server that moves leaves its host, unless it is resized and may stay."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class OwnHostFilter(Filter):
    order = 3  # first, so that its own host is a refusal's main cause only if there is no other

    def applies(self, request: Request) -> bool:
        return request.departure is not None and not request.departure.may_stay

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        assert request.departure is not None
        return ~hosts.named((request.departure.source,))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        return [Reason("own-host", 1, 0, Outlook.NEVER, "another host", "is its own")]
