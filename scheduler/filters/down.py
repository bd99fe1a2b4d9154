"""A host that is silent, or was forced down, takes no server."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class DownFilter(Filter):
    shape_only = True
    order = 70

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.up()

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        state = "forced-down" if host.forced_down()[0] else "down"
        return [Reason(state, "up", state, Outlook.NOT_NOW, "a host that is up", "is down")]
