"""The real image store, in a folder of its own for each run, and agents' way to it."""

import itertools
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import msgspec

from conductor.images import sources, store
from hostler.model.errors import Conflict, NotFound, TooLarge, Unavailable
from hostler.model.guest_specs import UploadOffer

_STATUSES = {NotFound: 410, Conflict: 409, TooLarge: 413, Unavailable: 503}


@contextmanager
def in_a_folder():
    """Tickets and files' names would differ from one run of a seed to the next."""
    numbers = itertools.count(1)
    names = mock.Mock(uuid4=lambda: uuid.UUID(int=next(numbers)))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(store, "Path", lambda _: Path(folder)),
        mock.patch.object(store, "uuid", names),
        mock.patch.object(store.sqlite_space, "is_full_with", lambda *_: False),
        mock.patch.multiple(sources, load_keys=lambda _: [], issue_ticket=lambda *_: "ticket"),
    ):
        yield Path(folder)


def reach(world):
    """As through a load balancer."""
    serving = [node for node in world.conductors if node.process.alive and node.operations]
    if not serving:
        return None
    node = world.random.choice(serving)
    image_store = node.operations.image_store

    def serve(method, url, _headers, data):
        parts = urlsplit(url)
        image_id = parts.path.rpartition("/")[2]
        offer = msgspec.convert(dict(parse_qsl(parts.query)), UploadOffer, strict=False)
        world.kernel.note(node.name, f"takes {method} for image", image_id)
        try:
            if world.store_is_full:
                raise TooLarge("The image store has no room for this image.")
            if method == "POST":
                return 200, {"whole": not image_store.prepare_for(image_id, offer)}
            image_store.upload(image_id, _in_pieces(node.process, data), offer.size, offer)
        except tuple(_STATUSES) as error:
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            return status, {"message": str(error)}
        lost = world.kernel.chance(world.network.drop_chance)
        return None if lost else (200, {"whole": True})

    return node.process, serve


def _in_pieces(process, data):
    for piece in (data[:8], data[8:]):
        process.sleep(process.kernel.random.uniform(0, 1))
        process.step()
        yield piece
