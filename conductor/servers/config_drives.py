"""Gathers what each guest's config drive holds, and its NICs."""

from collections.abc import Sequence

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks
from hostler.ledger.servers import config_drives
from hostler.ledger.session import Reader
from hostler.model.guest_specs import ConfigDrive, Nic
from hostler.model.servers import Server

_NO_SEED = config_drives.StoredConfigDrive(id="", reservation_id="")


class ConfigDrives:
    def __init__(self, conf: ConfigOpts) -> None:
        self._networks = {network.id: network for network in declared_networks(conf)}

    def of(
        self, db: Reader, making: Sequence[Server]
    ) -> dict[str, tuple[ConfigDrive, tuple[Nic, ...]]]:
        """By server id. One that was deleted or reseeded since its row was read is left out."""
        stored = config_drives.get_many(db, {server.seed_id for server in making if server.seed_id})
        return {
            server.id: (_seed(server, found), self._routed(server.nics))
            for server in making
            if (found := stored.get(server.seed_id) if server.seed_id else _NO_SEED)
        }

    def _routed(self, nics: tuple[Nic, ...]) -> tuple[Nic, ...]:
        """The default route of each family goes through the first NIC that has a gateway for it."""
        routed_families: set[int] = set()
        routed = []
        for nic in nics:
            network = self._networks.get(nic.network_id)
            if network is None or not nic.addresses:
                routed.append(nic)
                continue
            families = {6 if ":" in address else 4 for address in nic.addresses} - routed_families
            gateways = [r.gateway for r in network.ranges if r.gateway]
            gateways = [gateway for gateway in gateways if gateway.version in families]
            routed_families.update(gateway.version for gateway in gateways)
            routed.append(replace(nic, gateways=tuple(map(str, gateways)), dns=network.dns))
        return tuple(routed)


def _seed(server: Server, stored: config_drives.StoredConfigDrive) -> ConfigDrive:
    name, key = server.key_name, stored.public_key
    return ConfigDrive(
        hostname=server.hostname,
        public_keys={name: key} if name and key else {},
        user_data=stored.user_data,
        metadata=server.labels.metadata,
        launch_index=server.launch_index,
    )
