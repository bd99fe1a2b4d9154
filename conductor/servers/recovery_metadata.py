"""The record of its server that each guest carries, for a ledger that has lost it."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from hostler.model.guest_specs import ConfigDrive, Nic
from hostler.model.networking.ports import Port
from hostler.model.server_groups import Group
from hostler.model.servers import Labels, Rescue, Server, Spec

MOST_BYTES = 256 * 1024


class RecoveryMetadata(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Guests keep it for life, so a new field needs a default. User data may be secret."""

    id: str
    project_id: str
    user_id: str
    name: str
    hostname: str
    spec: Spec
    reservation_id: str
    created_at: float
    launch_index: int = 0
    labels: Labels = Labels()
    nics: tuple[Nic, ...] = ()
    rescue: Rescue | None = None
    group: Group | None = None
    public_keys: dict[str, str] = {}
    ports: tuple[Port, ...] = ()  # of its NICs, as they were when this was written


OF_THE_SERVER = set(RecoveryMetadata.__struct_fields__) - {"group", "public_keys", "ports"}
_decode = msgspec.json.Decoder(RecoveryMetadata).decode


def write(
    server: Server, group: Group | None, drive: ConfigDrive, ports: Mapping[str, Port] = {}
) -> bytes | None:
    """Its ports are left out if they would make it too long."""
    copied = {name: getattr(server, name) for name in OF_THE_SERVER}
    own = tuple(ports[nic.port_id] for nic in server.nics if nic.port_id in ports) if ports else ()
    metadata = RecoveryMetadata(**copied, group=group, public_keys=drive.public_keys, ports=own)
    encoded = msgspec.json.encode(metadata)
    if len(encoded) > MOST_BYTES:
        return write(server, group, drive) if own else None
    return encoded


def read(server_id: str, encoded: bytes | None) -> RecoveryMetadata | None:
    """None if it is missing, damaged or another server's."""
    try:
        metadata = _decode(encoded or b"")
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return metadata if metadata.id == server_id else None
