"""A host must have every network that the server joins."""

from collections.abc import Iterator

from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks
from scheduler.filters.base import FacetFilter
from scheduler.fleet.columns import Facet
from scheduler.rules import Hosts, Outlook, Reason, Request


class NetworksFilter(FacetFilter[tuple[str, ...] | None]):
    order = 47

    def __init__(self, conf: ConfigOpts) -> None:
        self._names = {network.id: network.name for network in declared_networks(conf)}

    def applies(self, request: Request) -> bool:
        return bool(request.shape.networks)

    def facet(self, hosts: Hosts) -> Facet[tuple[str, ...] | None]:
        return hosts.networks()

    def unmet(self, present: tuple[str, ...] | None, request: Request) -> Iterator[Reason]:
        for id_ in request.shape.networks:
            if present is not None and id_ not in present:
                name = self._names.get(id_, id_)
                wants = f"the network {name}"
                yield Reason("network-missing", name, "none", Outlook.NEVER, wants, "lacks it")
