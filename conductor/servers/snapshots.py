"""Beginning a server's snapshot or backup, and what follows its result or its image's delete."""

import logging
from collections.abc import Callable
from contextlib import suppress

from oslo_config.cfg import ConfigOpts

from conductor.images import snapshots
from conductor.lifecycle.events import SnapshotRequested
from conductor.lifecycle.transitions import Transitions
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import servers
from hostler.ledger.ledger import Ledger
from hostler.model.errors import Conflict, Forbidden, NotFound
from hostler.model.guests import ServerResult
from hostler.model.identity import Caller
from hostler.model.images import Image
from hostler.model.servers import Server, Snapshot

LOG = logging.getLogger(__name__)


class SnapshotService:
    def __init__(
        self,
        conf: ConfigOpts,
        ledger: Ledger,
        transitions: Transitions,
        dispatcher: Dispatcher,
        delete_image: Callable[[str], None],
    ) -> None:
        self._conf, self._ledger, self._delete_image = conf, ledger, delete_image
        self._transitions, self._dispatcher = transitions, dispatcher

    def begin(self, caller: Caller, server: Server, image: Image, rotation: int | None) -> None:
        """`image` was made for the server as it is given. With a `rotation`, it is a backup."""
        backup_type = None if rotation is None else image.properties["backup_type"]
        asked = SnapshotRequested(Snapshot(image.id, backup_type, rotation), caller)
        with self._ledger.transaction() as tx:
            (saving,) = self._transitions.apply_one(tx, server.id, asked)
            if saving.spec != server.spec:
                raise Conflict("The server changed meanwhile. Ask again.")
            snapshots.add(self._conf, tx, image)
        self._dispatcher.drive([saving])

    def rotate(self, result: ServerResult) -> None:
        """Call it before the result is stored: after a crash, the result then comes again."""
        with self._ledger.read() as db:
            server = servers.get_many(db, [result.server_id]).get(result.server_id)
            if server is None or server.snapshot is None or server.generation != result.generation:
                return
            expired = snapshots.expired_backups(db, server, server.snapshot)
        for image_id in reversed(expired):
            with suppress(NotFound, Forbidden):  # its owner has just deleted or protected it
                self._delete_image(image_id)
                LOG.info(
                    "Backup %s of server %s is deleted, by the rotation of request %s",
                    image_id,
                    server.id,
                    server.request_id,
                )

    def abort(self, server_id: str) -> None:
        """The image is deleted, so the server's command now tells its host to give up."""
        with self._ledger.read() as db:
            found = servers.get_many(db, [server_id]).values()
        self._dispatcher.drive(server for server in found if server.snapshot)
