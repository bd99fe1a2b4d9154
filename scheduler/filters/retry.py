"""A server does not go back to a host where its build failed."""

from hostler.model.decisions import Outlook, Reason
from scheduler.fleet import Hosts, Mask
from scheduler.rules import Filter, Request, hosts_left


class RetryFilter(Filter):
    order = 50

    def applies(self, request: Request) -> bool:
        return bool(request.failed_hosts)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.named(request.failed_hosts)

    def reason(self, host: Hosts, request: Request) -> Reason:
        return Reason("already-tried", "untried", "tried", Outlook.NEVER)

    def sentence(self, reason: Reason, count: int) -> str:
        return f"Its build has already failed on {hosts_left(count)}."
