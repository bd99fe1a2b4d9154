"""Tying a server to the image that its host is to fill, and untying them."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import images, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import ImageStatus
from hostler.model.servers import Server

_SAVE = servers.update().where(servers.c.id == sa.bindparam("server_id"))
_STATUSES = sa.select(images.c.id, images.c.status).where(among(images.c.id))
_OF_SERVERS = sa.select(servers.c.id, servers.c.snapshot).where(
    among(servers.c.id), servers.c.snapshot.is_not(None)
)
# No server can have been made from such an image, and its upload removes its own file.
_DISCARD = (
    images.update()
    .where(among(images.c.id), images.c.snapshot_of.is_not(None))
    .values(status=ImageStatus.DELETED, snapshot_of=None, shelf_of=None, properties={}, tags=())
)


def save(tx: Transaction, changed: Collection[Server], ended: Collection[str]) -> None:
    """`ended` are the images that no task fills any more. Those that are not whole are deleted."""
    tx.execute_many(_SAVE, [{"server_id": s.id, "snapshot": s.snapshot} for s in changed])
    execute_for(tx, _DISCARD.values(updated_at=tx.now), ended)


def cut_short(tx: Transaction, server_ids: Collection[str]) -> None:
    """For servers whose tasks end outside a conductor's lifecycle."""
    found = dict(rows_for(tx, _OF_SERVERS, server_ids))
    execute_for(tx, servers.update().where(among(servers.c.id)).values(snapshot=None), found)
    execute_for(tx, _DISCARD.values(updated_at=tx.now), [s.image_id for s in found.values()])


def deleted_images(db: Reader, image_ids: Collection[str]) -> set[str]:
    found = rows_for(db, _STATUSES, image_ids)
    return {image_id for image_id, status in found if status is ImageStatus.DELETED}
