"""What must hold of shelved servers."""

import json

from tests.simulation.disks import Disk

_SHELVED = "state IN ('shelved', 'shelved_offloaded')"


def shelves_keep_their_disks(world):
    """The image has what the guest last wrote, until a host has that disk again."""
    shelved = dict(world.rows(f"SELECT id, shelf FROM servers WHERE {_SHELVED}"))
    for server_id, shelf in shelved.items():
        due = world.disks.shelved.setdefault(server_id, world.disks.newest[server_id])
        if (saved := _saved_disk(world, shelf)) != due:
            yield f"{server_id} was shelved with {due}, and its image has {saved}"
    for server_id in sorted(world.disks.shelved.keys() - shelved.keys()):
        due = world.disks.shelved.pop(server_id)
        [(state, host)] = world.rows("SELECT state, host FROM servers WHERE id = ?", server_id)
        if world.rows("SELECT 1 FROM events WHERE server_id = ? AND action = 'delete'", server_id):
            continue
        disk = host and world.disks.pools[world.hypervisors[host].pool].get(server_id)
        if not disk or disk.identity != due.identity or disk.version < due.version:
            yield f"{server_id} was shelved with {due}, and is {state} with {disk}"


def _saved_disk(world, shelf):
    image_id = json.loads(shelf)["images"]["root"]
    for (data,) in world.rows(
        "SELECT data FROM images WHERE id = ? AND status = 'active'", image_id
    ):
        if (path := world.image_folder / json.loads(data)["file_id"]).exists():
            return Disk.saved_in(path)
    return None


def unshelves_say_why_they_failed(world):
    for (server_id,) in world.rows(
        "SELECT id FROM servers WHERE state = 'shelved_offloaded' AND fault IS NULL "
        "AND request_id IN (SELECT request_id FROM events WHERE action = 'unshelve')"
    ):
        yield f"{server_id} was to be unshelved, and is still offloaded with no reason"
