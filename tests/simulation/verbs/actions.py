"""Each may leave its server as it made it, for the moves, leases and faults that follow."""

from hostler.model.guests import Operation
from tests.simulation import actions


def suspend(world):
    if server_id := actions.await_one(world, "state = 'active'"):
        actions.act(world, server_id, Operation.SUSPEND)
        if world.kernel.chance(0.5):
            world.sleep(0, 6)
            actions.act(world, server_id, Operation.WAKE)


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
ACTIONS = {suspend: 0.7, reset_state: 0.5}
