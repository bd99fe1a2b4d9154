"""`isolated_images` run only on `isolated_hosts`, which by default run nothing else."""

from oslo_config.cfg import ConfigOpts

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request


class IsolatedHostsFilter(Filter):
    order = 36

    def __init__(self, conf: ConfigOpts) -> None:
        options = conf.filter_scheduler
        self._hosts = frozenset(options.isolated_hosts)
        self._images = frozenset(options.isolated_images)
        self._exclusive = bool(self._hosts and options.restrict_isolated_hosts_to_isolated_images)

    def in_use(self, fleet: Hosts) -> bool:
        return self._exclusive or bool(self._images)

    def applies(self, request: Request) -> bool:
        return self._exclusive or request.image.id in self._images

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        isolated = hosts.named(self._hosts)
        return isolated if request.image.id in self._images else ~isolated

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        if request.image.id in self._images:
            wants, has = "an isolated host for its image", "is not one"
            return [Reason("image-isolated", "isolated", "ordinary", Outlook.NEVER, wants, has)]
        wants, has = "a host that takes its image", "is kept for isolated images"
        return [Reason("host-isolated", "ordinary", "isolated", Outlook.NEVER, wants, has)]
