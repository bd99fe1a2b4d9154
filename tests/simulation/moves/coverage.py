"""Counts each crash by the kind of move, its storage, its step, and whom the crash took."""

from hostler.model.moves import MoveKind, MoveStatus
from tests.simulation.moves.checks import moving
from tests.support.crash_table import UNDECIDED, VICTIMS, Cell


def count(world, node, returns=False):
    """An evacuation's source is dead already, so its return is counted instead."""
    for server in moving(world).values():
        move, kind = server.move, kind_of(world, server)
        local = world.hypervisors[move.source].pool == move.source
        storage = "local" if local or (move.destination and not move.shared) else "shared"
        for victim in VICTIMS:
            is_absent = (victim, move.request.kind) == ("source", MoveKind.EVACUATION)
            if node in nodes_of(world, move, victim) and returns == is_absent:
                world.crashes[Cell(kind, storage, str(server.task or UNDECIDED), victim)] += 1


def nodes_of(world, move, victim):
    if victim in ("conductor", "scheduler"):
        return world.conductors if victim == "conductor" else world.schedulers
    host = move.source if victim == "source" else move.destination
    return [world.agent_of(host)] if host else []


def kind_of(world, server):
    move, request = server.move, server.move.request
    name = {MoveKind.COLD: "cold", MoveKind.LIVE: "live"}.get(request.kind, str(request.kind))
    if request.group_move and request.kind is not MoveKind.EVACUATION:
        return f"unit, {name}"
    if request.plan_id:
        return "rebalance" if request.host else f"drain, {name}"
    if request.kind is MoveKind.LIVE:
        if move.forced:
            return "live, forced" + ", aborted" * bool(move.aborting or move.ending)
        if not move.fault and (move.aborting or move.ending is MoveStatus.CANCELLED):
            return "live, aborted"
        return "live, overdue" if server.id in world.restless else name
    if server.id in world.unattended:
        return f"{name}, unattended"
    if server.lease_id and request.kind is MoveKind.RESIZE and not move.in_place:
        name = "leased resize"
    if move.in_place:
        name = "pinned " * bool(move.old_spec.needs.numa) + f"{name} in place"
    return name + ", reverted" * (move.status is MoveStatus.REVERTING)
