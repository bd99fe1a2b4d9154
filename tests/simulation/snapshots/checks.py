"""What must hold of the images that are made from servers."""

import json
from collections import defaultdict

from tests.simulation.snapshots.actions import ROTATION

_SUCCEEDED = (
    "SELECT request_id, server_id, step FROM events "
    "WHERE step IN ('snapshotting', 'backing-up') AND failure IS NULL"
)


def images_end(world):
    """Whole or gone, and a file is either an image's or gone."""
    for image_id, status in world.rows(
        "SELECT id, status FROM images WHERE status IN ('queued', 'saving')"
    ):
        yield f"the image {image_id} is still {status}"
    known = dict(world.rows("SELECT id, state FROM image_files"))
    for name in sorted({path.name for path in world.image_folder.iterdir()} | known.keys()):
        if known.get(name) not in ("kept", "retired"):
            yield f"the file {name} is {known.get(name, 'unknown to the ledger')}"


def images_hold_their_disks(world):
    for image_id, data in world.rows(
        "SELECT id, data FROM images WHERE data IS NOT NULL AND status != 'deleted'"
    ):
        path = world.image_folder / json.loads(data)["file_id"]
        if not path.exists() or path.read_bytes() not in world.disks.uploads[image_id]:
            yield f"the image {image_id} lacks the disk that its host sent"


def snapshots_did_as_they_say(world):
    """An image's name is the id of its request."""
    made = {name for (name,) in world.rows("SELECT name FROM images WHERE data IS NOT NULL")}
    kept = defaultdict(list)
    for name, properties in world.rows(
        "SELECT name, properties FROM images WHERE status = 'active' AND data IS NOT NULL "
        "ORDER BY created_at"
    ):
        if (said := json.loads(properties)).get("image_type") == "backup":
            kept[said["instance_uuid"]].append(name)
    for request_id, server_id, step in world.rows(_SUCCEEDED):
        series = kept[server_id]
        if request_id not in made:
            yield f"{request_id} succeeded, and made no image"
        elif step == "backing-up" and not series:
            yield f"{server_id} was backed up, and has no backup left"
        elif series[-1:] == [request_id] and len(series) > ROTATION:
            yield f"{server_id} keeps the backups {series}"


def last_was_kept(world, server_id):
    """For the crash matrix, in which no snapshot may fail."""
    return world.rows(
        "SELECT 1 FROM images JOIN servers ON images.name = request_id "
        "WHERE servers.id = ? AND status = 'active'",
        server_id,
    ) and not world.rows("SELECT 1 FROM events WHERE failure IS NOT NULL")
