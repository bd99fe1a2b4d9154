"""Gives the servers of a batch of requests their ports."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from random import Random

from oslo_config.cfg import ConfigOpts

from conductor.networking.allocation import IpRequest, Offer, PortAllocator, PortRequest
from conductor.networking.default_groups import default_group_id
from conductor.networking.room import Room
from conductor.servers.networks import WantedNic, WantedPorts, port_in_use
from hostler.ledger.networking import resources
from hostler.ledger.session import Transaction
from hostler.model.errors import Invalid
from hostler.model.guest_specs import Nic
from hostler.model.networking.networks import Network
from hostler.model.networking.nics import nic_of
from hostler.model.networking.ports import SERVER_OWNER, Port
from hostler.model.networking.security_groups import DEFAULT_GROUP


class ServerPorts:
    """Only `take` holds anything, so a request that is refused after its offer leaves no trace."""

    def __init__(
        self,
        tx: Transaction,
        conf: ConfigOpts,
        random: Random,
        project_ids: Collection[str],
        networks: Iterable[Network],
    ) -> None:
        self._tx, self._conf, self._project_ids = tx, conf, project_ids
        self._allocator = PortAllocator(tx, random)
        self._allocator.load(networks)
        self._given: dict[str, Port] = {}
        self._default_groups: dict[str, str] = {}  # by project

    def offers(self, wanted: WantedPorts, least: int = 1, most: int = 1) -> list[list[Offer]]:
        """One for each server that there are ports and addresses for. Raises if those are few."""
        for nic in wanted.nics:
            if nic.port and nic.port.id in self._given:
                raise port_in_use(nic.port)
        requests = [self._request(nic) for nic in wanted.nics if nic.port is None]
        if requests:
            # The default quota would stop a project that had more NICs on bridges in 0.1.0.
            by_default = not all(request.network.is_declared for request in requests)
            each, project_id = len(requests), wanted.project_id
            most = self._room.fit(project_id, Port.kind, each, least, most, by_default)
        return self._allocator.offers(requests, least, most)

    def take(self, wanted: WantedPorts, offers: Sequence[Offer], server_id: str) -> tuple[Nic, ...]:
        if not wanted.nics:
            return ()
        if offers:
            self._room.take(wanted.project_id, Port.kind, len(offers), by_default=False)
        left, nics = iter(offers), []
        device = {"server_id": server_id, "device_id": server_id, "device_owner": SERVER_OWNER}
        for network, _, port in wanted.nics:
            if port:
                self._given[port.id] = port.revised(self._tx.now, host=None, **device)
                subnet_ids = [fixed.subnet_id for fixed in port.fixed_ips]
                subnets = resources.subnets.get_many(self._tx, subnet_ids)
            else:
                port = self._allocator.take(
                    next(left),
                    project_id=wanted.project_id,
                    security_group_ids=self._groups(wanted)
                    if network.port_security_enabled
                    else (),
                    delete_with_server=True,
                    placed_by_admin=wanted.by_admin,
                    **device,
                )
                subnets = self._allocator.subnets
            nics.append(nic_of(port, subnets))
        return tuple(nics)

    def store(self) -> None:
        if self._given:
            resources.ports.save(self._tx, self._given.values())
        self._allocator.store()

    @cached_property
    def _room(self) -> Room:
        return Room(self._tx, self._conf, self._project_ids)

    def _groups(self, wanted: WantedPorts) -> tuple[str, ...]:
        return tuple(
            self._default_group(wanted.project_id) if id_ == DEFAULT_GROUP else id_
            for id_ in wanted.groups
        )

    def _default_group(self, project_id: str) -> str:
        if project_id not in self._default_groups:
            self._default_groups[project_id] = default_group_id(self._tx, project_id)
        return self._default_groups[project_id]

    def _request(self, nic: WantedNic) -> PortRequest:
        network, subnets = nic.network, self._allocator.subnets_of(nic.network)
        if not (subnets or network.is_declared):
            raise Invalid(f"networks: the network {network.label} has no subnet.")
        if nic.fixed_ip is None:
            return PortRequest(network)
        ips: dict[int, IpRequest] = {nic.fixed_ip.version: IpRequest(ip_address=nic.fixed_ip)}
        if network.is_declared:  # a NIC gets an address from each of its ranges
            versions = (subnet.ip_version for subnet in subnets)
            ips = {version: IpRequest(ip_version=version) for version in versions} | ips
        return PortRequest(network, [ips[version] for version in sorted(ips)], outside_pools=True)
