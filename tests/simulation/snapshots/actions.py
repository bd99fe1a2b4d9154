"""What users do with snapshots and backups."""

import uuid

from conductor.images import snapshots
from conductor.servers.validate import CreateRequest
from hostler.ledger import servers
from hostler.model.errors import HostlerError
from tests.simulation import actions
from tests.simulation.setting import FLAVORS

ROTATION = 1
_BUILT = "host IS NOT NULL AND launched_at IS NOT NULL AND task IS NULL"


def snapshot(world):
    """Its server or its image may be deleted meanwhile, or the store may be full."""
    if not (server_id := actions.await_one(world, _BUILT)):
        return
    if isinstance(image_id := save(world, server_id), HostlerError):
        return
    world.sleep(0, 5)
    match world.random.randrange(6):
        case 0 | 1:
            actions.destroy(world, server_id)
        case 2:
            world.request(f"delete-image {image_id}", lambda to: to.delete_image(image_id))
        case 3:
            world.store_is_full = True
            world.sleep(0, 5)
            world.store_is_full = False
        case 4:
            _boot_from(world, image_id)


def back_up(world):
    if server_id := actions.await_one(world, _BUILT):
        for _ in range(2):
            save(world, server_id, "daily")
            world.await_rows(f"SELECT 1 FROM servers WHERE id = '{server_id}' AND task IS NULL")


def save(world, server_id, backup_type=None):
    """Returns the image's id, or the error."""
    with world.ledger.read() as db:
        server = servers.get_many(db, [server_id])[server_id]
    caller, rotation = world.caller(server.project_id), backup_type and ROTATION
    image = snapshots.image_of(
        world.conf,
        server,
        image_id=str(uuid.UUID(int=world.random.getrandbits(128))),
        name=caller.request_id,
        user_id=caller.user_id,
        now=world.kernel.now,
        backup_type=backup_type,
    )
    answer = world.request(
        f"{'backup' if backup_type else 'snapshot'} {server_id}",
        lambda operations: operations.snapshots.begin(caller, server, image, rotation),
    )
    return answer if isinstance(answer, HostlerError) else image.id


def _boot_from(world, image_id):
    request = CreateRequest(
        caller=world.caller(), name="vm", flavor_id=FLAVORS[0].id, image_id=image_id
    )
    actions.submit(world, request)


# Each with how often it is chosen, beside the actions of a theme.
ACTIONS = {snapshot: 1, back_up: 0.5}
