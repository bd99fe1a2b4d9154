"""A host must have every network that the server joins."""

from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks
from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request, Scores


class NetworksFilter(Filter):
    shape_only = True
    order = 47

    def __init__(self, conf: ConfigOpts) -> None:
        self._names = {network.id: network.name for network in declared_networks(conf)}

    def applies(self, request: Request) -> bool:
        return bool(request.shape.networks)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.networks().test(lambda present: not _missing(present, request))

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        return hosts.networks().number(lambda present: len(_missing(present, request)))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        names = [self._names.get(id_, id_) for id_ in _missing(host.networks()[0], request)]
        return [
            Reason(
                "network-missing", name, "none", Outlook.NEVER, f"the network {name}", "lacks it"
            )
            for name in names
        ]


def _missing(present: tuple[str, ...] | None, request: Request) -> list[str]:
    return [] if present is None else [id_ for id_ in request.shape.networks if id_ not in present]
