"""Servers' public keys and user data. They are large, so they stand apart from servers' rows.

The servers of one create share a row. A row never changes, and goes with its last server.
"""

import uuid
from collections.abc import Iterable
from enum import Enum

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from hostler.ledger import keypairs
from hostler.ledger.records import Records, among, execute_for
from hostler.ledger.schema import config_drives, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Invalid
from hostler.model.servers import Server, State


class StoredConfigDrive(Struct, frozen=True, kw_only=True):
    id: str
    reservation_id: str
    public_key: str | None = None
    user_data: bytes | None = None


class Keep(Enum):
    KEEP = "keep"


KEEP = Keep.KEEP

_RECORDS = Records(config_drives, StoredConfigDrive)
_DELETE_UNUSED = config_drives.delete().where(
    among(config_drives.c.id),
    ~sa.exists().where(
        servers.c.reservation_id == config_drives.c.reservation_id,
        servers.c.seed_id == config_drives.c.id,
        servers.c.state != State.DELETED,
    ),
)


add, get_many = _RECORDS.insert, _RECORDS.get_many


def user_data_of(db: Reader, server: Server) -> bytes | None:
    return _of_server(db, server).user_data


def unknown_key_pair(name: str) -> Invalid:
    return Invalid(f"Invalid key_name provided: you have no key pair named {name}.")


def change(
    tx: Transaction,
    server: Server,
    user_id: str,
    key_name: str | Keep | None = KEEP,
    user_data: bytes | Keep | None = KEEP,
) -> Server:
    """Store another key pair of that user's, or other user data, for one server. None removes.

    It writes nothing if it raises.
    """
    if key_name is KEEP and user_data is KEEP:
        return server
    drive = replace(_of_server(tx, server), id=str(uuid.uuid4()))
    if key_name is not KEEP:
        pair = None if key_name is None else keypairs.get(tx, user_id, key_name)
        if key_name is not None and pair is None:
            raise unknown_key_pair(key_name)
        drive = replace(drive, public_key=pair.public_key if pair else None)
        server = replace(server, key_name=key_name)
    if user_data is not KEEP:
        drive = replace(drive, user_data=user_data)
    add(tx, [drive])
    tx.update(servers, servers.c.id == server.id, key_name=server.key_name, seed_id=drive.id)
    execute_for(tx, _DELETE_UNUSED, [server.seed_id] if server.seed_id else [])
    return replace(server, seed_id=drive.id)


def forget(tx: Transaction, saved: Iterable[Server]) -> None:
    """Drop what only the deleted among these servers still used. User data may hold secrets."""
    ids = {server.seed_id for server in saved if server.seed_id and server.state is State.DELETED}
    execute_for(tx, _DELETE_UNUSED, ids)


def _of_server(db: Reader, server: Server) -> StoredConfigDrive:
    found = get_many(db, [server.seed_id]).get(server.seed_id) if server.seed_id else None
    return found or StoredConfigDrive(id="", reservation_id=server.reservation_id)
