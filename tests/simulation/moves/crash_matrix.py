"""A tour is one kind of move, in which one process is killed at every step, and nothing else fails.

So the move must end just as it would have without the crashes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hostler.model.guests import Operation
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.plans import Goal
from hostler.model.servers import Task
from tests.simulation import actions, faults
from tests.simulation.moves import actions as move_actions
from tests.simulation.moves import coverage
from tests.simulation.moves.actions import IDLE, host_of
from tests.simulation.moves.fault_trigger import FaultTrigger
from tests.simulation.setting import FLAVORS
from tests.support import crash_table
from tests.support.virtual.kernel import Violation

_RESTART_SECONDS = 0.1


def _cold(world, server_id, revert=False):
    move_actions.move_cold(world, server_id, MoveRequest(kind=MoveKind.COLD), revert)


def _resize(world, server_id, revert=False, in_place=False):
    source = host_of(world, server_id)
    host = (
        source if in_place else world.random.choice([h for h in world.hypervisors if h != source])
    )
    wish = MoveRequest(kind=MoveKind.RESIZE, flavor_id=FLAVORS[1].id, host=host)
    move_actions.move_cold(world, server_id, wish, revert)


def _drain(world, server_id):
    move_actions.drain_host(world, host_of(world, server_id))


def _lose(world, server_id, rescue):
    reboot = partial(actions.act, world, server_id, Operation.HARD_REBOOT)
    move_actions.lose(world, host_of(world, server_id), rescue, reboot)


class _Way(NamedTuple):
    go: Callable
    ending: str  # of each of its moves
    servers: int = 1
    group_id: str | None = None
    stopped: bool = False


_WAYS = {
    "cold": _Way(_cold, "confirmed"),
    "cold, reverted": _Way(partial(_cold, revert=True), "reverted"),
    "resize": _Way(_resize, "confirmed"),
    "resize, reverted": _Way(partial(_resize, revert=True), "reverted"),
    "resize in place": _Way(partial(_resize, in_place=True), "confirmed"),
    "resize in place, reverted": _Way(partial(_resize, in_place=True, revert=True), "reverted"),
    "live": _Way(move_actions.move_live, "completed"),
    "live, aborted": _Way(
        partial(move_actions.move_live, restless=True, abort_after=2), "cancelled"
    ),
    "live, overdue": _Way(partial(move_actions.move_live, restless=True), "error"),
    "evacuation": _Way(partial(_lose, rescue=move_actions.evacuate_each), "done"),
    "unit, cold": _Way(_drain, "confirmed", 2, "together", stopped=True),
    "unit, live": _Way(_drain, "completed", 2, "together"),
    "drain, cold": _Way(_drain, "confirmed", stopped=True),
    "drain, live": _Way(_drain, "completed"),
    "drain, evacuation": _Way(partial(_lose, rescue=move_actions.drain_host), "done"),
    "rebalance": _Way(lambda world, _: move_actions.even_out(world, Goal.PACK), "completed", 2),
}


class Tour(NamedTuple):
    kind: str
    storage: str
    victim: str  # the tour of the destination takes the schedulers while there is none


ROUND = [
    Tour(kind, storage, victim)
    for kind in crash_table.STEPS
    for storage in crash_table.STORAGES
    for victim in ("conductor", "source", "destination")
]


def numbered(number):
    return ROUND[number % len(ROUND)]


def go(world, tour):
    way = _WAYS[tour.kind]
    ids = actions.create_so_many(world, way.servers, way.group_id, FLAVORS[0])
    _await_all(world, ids)
    if way.stopped:
        for server_id in ids:
            actions.act(world, server_id, Operation.STOP)
        _await_all(world, ids)
    ambush = FaultTrigger(world, partial(_strike, world, tour))
    way.go(world, ids[0])
    ambush.end()
    if (endings := {each for (each,) in world.rows("SELECT status FROM moves")}) != {way.ending}:
        raise Violation("a crash changes no outcome", f"the moves of {tour} ended as {endings}")


def _await_all(world, ids):
    while len(world.rows(f"SELECT id FROM servers WHERE {IDLE}")) < len(ids):
        world.sleep(0.5, 1)


def _strike(world, tour, server):
    move, victim = server.move, tour.victim
    if coverage.kind_of(world, server) != tour.kind:
        return True
    if (victim, move.wish.kind) == ("source", MoveKind.EVACUATION):
        return _come_back(world, world.agent_of(move.source))
    if (victim, move.wish.kind, server.task) == ("destination", MoveKind.EVACUATION, Task.ARRIVING):
        world.outside.spawn(_come_back_too_soon, world, move.source)
    nodes = coverage.nodes_of(world, move, victim) or world.schedulers
    if not all(node.process.alive for node in nodes):
        return False
    for node in nodes:
        node.kill()
        world.kernel.after(_RESTART_SECONDS, node.revive)
    return True


def _come_back(world, node):
    """An evacuation's source is dead already, so it starts anew at each step."""
    [absence] = world.absent
    if not absence:
        faults.power_off(node)
        absence.append(node)
    move_actions.come_back(absence)
    return True


def _come_back_too_soon(world, host):
    """With a reboot in its queue, and an operator who tries to set it up at once."""
    world.request(
        f"force-up {host}", lambda operations: operations.hosts.set_forced_down(host, False)
    )
    move_actions.come_back(*world.absent)
