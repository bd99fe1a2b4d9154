"""Each may leave its server as it made it, for the moves, leases and faults that follow."""

from hostler.model.guests import Operation
from tests.simulation import actions
from tests.simulation.setting import IMAGES


def suspend(world):
    if server_id := actions.await_one(world, "state = 'active'"):
        actions.act(world, server_id, Operation.SUSPEND)
        if world.kernel.chance(0.5):
            world.sleep(0, 6)
            actions.act(world, server_id, Operation.WAKE)


def rescue(world):
    if server_id := actions.await_one(world, "state IN ('active', 'stopped', 'error')"):
        rescue_from(world, server_id, world.random.choice(IMAGES))
        if world.kernel.chance(0.7):
            world.sleep(0, 10)
            ways_out = (Operation.UNRESCUE, Operation.UNRESCUE, Operation.HARD_REBOOT)
            actions.act(world, server_id, world.random.choice(ways_out))


def rescue_from(world, server_id, image):
    request, server = actions.with_image(world, server_id, image)
    return world.request(
        f"rescue {server_id}", lambda operations: operations.servers.rescue(request, server)
    )


def cut_short(world):
    """A delete overtakes a rebuild or a rescue and fails, which chance seldom brings about."""
    if server_id := actions.await_one(world, "state = 'active'"):
        world.random.choice((actions.rebuild_from, rescue_from))(world, server_id, IMAGES[1])
        world.sleep(0, 2)
        world.stuck.add(server_id)
        actions.destroy(world, server_id)
        actions.await_one(world, f"id = '{server_id}' AND task IS NULL")
        world.stuck.discard(server_id)
        actions.act(world, server_id, Operation.HARD_REBOOT)


def reset_state(world):
    if server_id := actions.one_of(world, "state != 'deleted'"):
        if world.kernel.chance(0.7):
            reset(world, server_id, to_error=True)
            world.sleep(0, 6)
        reset(world, actions.one_of(world, "state = 'error'") or server_id, to_error=False)


def reset(world, server_id, to_error):
    caller = world.caller()
    return world.request(
        f"reset {server_id} to {'error' if to_error else 'active'}",
        lambda operations: operations.servers.reset_state(caller, server_id, to_error),
    )


# Each with how often it is chosen, beside the actions of a theme.
ACTIONS = {suspend: 0.7, rescue: 0.7, cut_short: 0.4, reset_state: 0.5}
