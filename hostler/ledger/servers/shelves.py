"""Shelved servers, and the images that hold their disks."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger import images
from hostler.ledger.schema import hosts, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import ImageStatus
from hostler.model.servers import Server, State

_UPDATE = servers.update().where(servers.c.id == sa.bindparam("server_id"))
_ON_THEIR_HOSTS = (
    sa.select(servers.c.id, servers.c.shelf)
    .join(hosts, hosts.c.name == servers.c.host)
    .where(servers.c.state == State.SHELVED, servers.c.task.is_(None), hosts.c.on_hold.is_(None))
    .order_by(servers.c.id)
)


def save(tx: Transaction, changes: Collection[tuple[Server, Server]]) -> None:
    """Each is a server before and after. The images that its shelf no longer names are deleted."""
    tx.execute_many(_UPDATE, [{"server_id": new.id, "shelf": new.shelf} for _, new in changes])
    dropped = {id_ for old, new in changes for id_ in image_ids(old) - image_ids(new)}
    for image in images.get_many(tx, dropped).values():
        images.delete(tx, image)


def let_go(tx: Transaction, some: Collection[Server]) -> None:
    """They lose their shelves, and the whole images stay, for their projects to keep or delete."""
    tx.execute_many(_UPDATE, [{"server_id": server.id, "shelf": None} for server in some])
    for image in images.get_many(tx, set[str]().union(*map(image_ids, some))).values():
        if image.data:
            images.save(tx, replace(image, shelf_of=None))
        else:
            images.delete(tx, image)


def image_ids(server: Server) -> set[str]:
    return set(server.shelf.images.values()) if server.shelf else set()


def whole_images(db: Reader, ids: Collection[str]) -> frozenset[str]:
    found = images.get_many(db, ids).values()
    return frozenset(image.id for image in found if image.status is ImageStatus.ACTIVE)


def on_hosts_since(db: Reader, moment: float) -> list[str]:
    """The servers that were shelved by then, and that nothing keeps from being offloaded."""
    return [id_ for id_, shelf in db.execute(_ON_THEIR_HOSTS) if shelf.shelved_at <= moment]
