"""Servers that join and leave groups, among the boots, moves and leases of any theme."""

from conductor.group_members import Asker
from tests.simulation import actions
from tests.simulation.setting import GROUPS


def regroup(world):
    """It tries a few times, since a server at rest is often where its new group forbids."""
    for _ in range(3):
        if not (server_id := actions.await_one(world, "host IS NOT NULL AND task IS NULL")):
            return
        [(group_id,)] = world.rows("SELECT group_id FROM servers WHERE id = ?", server_id)
        if group_id:
            _edit(world, "remove", group_id, server_id)
        _edit(world, "add", world.random.choice(GROUPS).id, server_id)
        world.sleep(0, 2)


def _edit(world, verb, group_id, server_id):
    asker = Asker(world.caller(), names_hosts=world.kernel.chance(0.5))
    world.request(
        f"{verb}-member {server_id} of {group_id}",
        lambda operations: getattr(operations.group_members, verb)(asker, group_id, server_id),
    )


ACTIONS = {regroup: 1}
