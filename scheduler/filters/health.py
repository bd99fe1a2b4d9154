"""Hosts that take no server at all."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class DownFilter(Filter):
    """A host that is silent, out of reach, or was forced down, takes no server."""

    shape_only = True
    order = 70

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.up()

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        if (cell := host.lost_cells()[0]) and not host.forced_down()[0]:
            supply = f"no conductor reaches the broker of cell {cell}"
            wants, has = "a host that can be reached", "is in a cell that cannot be"
            return [Reason("cell-unreachable", "reachable", supply, Outlook.NOT_NOW, wants, has)]
        state = "forced-down" if host.forced_down()[0] else "down"
        return [Reason(state, "up", state, Outlook.NOT_NOW, "a host that is up", "is down")]


class DisabledFilter(Filter):
    """A host that an operator has disabled takes no server."""

    shape_only = True
    order = 80

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.enabled()

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants, has = "an enabled host", "is disabled"
        return [Reason("disabled", "enabled", "disabled", Outlook.NOT_NOW, wants, has)]
