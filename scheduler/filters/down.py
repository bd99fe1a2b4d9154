"""A host that is silent, or was forced down, takes no server."""

from hostler.model.decisions import Outlook, Reason
from scheduler.fleet import Hosts, Mask
from scheduler.rules import Filter, Request, hosts_left


class DownFilter(Filter):
    shape_only = True
    order = 30

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.up()

    def reason(self, host: Hosts, request: Request) -> Reason:
        state = "forced-down" if host.forced_down()[0] else "down"
        return Reason(state, "up", state, Outlook.NOT_NOW)

    def sentence(self, reason: Reason, count: int) -> str:
        return f"It needs a host that is up, and {hosts_left(count)} is down."
