"""What users and operators do with shelves. A server may be left at any stage."""

from conductor.servers.shelving import Destination
from tests.simulation import actions
from tests.simulation.moves import actions as move_actions

_SHELVABLE = "state IN ('active', 'stopped', 'paused', 'saved') AND task IS NULL"


def shelve_for_a_while(world):
    if not (server_id := actions.await_one(world, _SHELVABLE)):
        return
    shelve(world, server_id)
    await_idle(world, server_id)
    if world.kernel.chance(0.4):
        offload(world, server_id)
        await_idle(world, server_id)
    for _ in range(world.random.randrange(3)):
        world.sleep(0, 4)
        host = world.random.choice(list(world.hypervisors)) if world.kernel.chance(0.3) else None
        unshelve(world, server_id, host)
        await_idle(world, server_id)


def fail_to_unshelve(world):
    """No host can build it, nor clear up after that, for longer than a build may take."""
    if server_id := actions.await_one(world, _SHELVABLE):
        shelve(world, server_id)
        await_idle(world, server_id)
        world.stuck.add(server_id)
        unshelve(world, server_id)
        world.sleep(20, 50)
        world.stuck.discard(server_id)


def disturb_a_shelf(world):
    """At any step of a shelve or an unshelve."""
    if not (server_id := actions.await_one(world, "shelf IS NOT NULL")):
        return
    world.sleep(0, 8)
    match world.random.randrange(5):
        case 0:
            actions.destroy(world, server_id)
        case 1:
            for (image_id,) in world.rows("SELECT id FROM images WHERE shelf_of = ?", server_id):
                world.request(f"delete-image {image_id}", lambda to, i=image_id: to.delete_image(i))
        case 2:
            world.store_is_full = True
            world.sleep(0, 5)
            world.store_is_full = False
        case _ if host := move_actions.host_of(world, server_id):
            move_actions.lose(world, host, lambda *_: _bring_back(world, server_id))


def _bring_back(world, server_id):
    offload(world, server_id)
    unshelve(world, server_id)
    await_idle(world, server_id)


def shelve(world, server_id):
    caller = world.caller()
    return world.request(f"shelve {server_id}", lambda to: to.shelving.shelve(caller, server_id))


def offload(world, server_id):
    caller = world.caller()
    return world.request(f"offload {server_id}", lambda to: to.shelving.offload(caller, server_id))


def unshelve(world, server_id, host=None):
    caller, where = world.caller(), Destination(host=host)
    return world.request(
        f"unshelve {server_id}", lambda to: to.shelving.unshelve(caller, server_id, where)
    )


def await_idle(world, server_id):
    """Gives up after about twenty seconds."""
    for _ in range(2):
        world.await_rows(f"SELECT 1 FROM servers WHERE id = '{server_id}' AND task IS NULL")


# Each with how often it is chosen, beside the moves.
ACTIONS = {shelve_for_a_while: 3, fail_to_unshelve: 1, disturb_a_shelf: 2}
