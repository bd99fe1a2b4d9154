"""Counts each crash by the kind of move, its storage, its step, and whom the crash took."""

from typing import NamedTuple

from hostler.model.moves import MoveKind, MoveStatus
from tests.simulation.move_checks import moving

VICTIMS = ("conductor", "scheduler", "source", "destination")
STORAGES = ("local", "shared")
UNDECIDED = "verify-resize"
_OUT = ("move-scheduling", "preparing", "sending", "arriving")
_COLD, _LIVE = (*_OUT, "clearing", "committing"), (*_OUT, "clearing")
_EVACUATION = ("move-scheduling", "preparing", "arriving")
# A revert, an abort and a deadline are counted from where they part from the plain move.
STEPS = {
    "cold": (*_COLD, UNDECIDED),
    "cold, reverted": ("halting", "restoring", "clearing"),
    "resize": (*_COLD, UNDECIDED),
    "resize, reverted": ("halting", "restoring", "clearing"),
    "resize in place": (*_OUT[1:], "committing", UNDECIDED),
    "resize in place, reverted": ("halting", "restoring"),
    "live": _LIVE,
    "live, aborted": ("sending", "clearing"),
    "live, overdue": ("sending", "clearing"),
    "evacuation": _EVACUATION,
    "unit, cold": (*_COLD, "awaiting-unit"),
    "unit, live": (*_LIVE, "awaiting-unit"),
    "drain, cold": _COLD,
    "drain, live": _LIVE,
    "drain, evacuation": _EVACUATION,
    "rebalance": _LIVE,
}


class Cell(NamedTuple):
    kind: str
    storage: str
    step: str
    victim: str


def _has_a_part(step, victim):
    """A scheduler's part ends when there is a destination."""
    return victim != ("destination" if step == "move-scheduling" else "scheduler")


CELLS = [
    Cell(kind, storage, step, victim)
    for kind, steps in STEPS.items()
    for storage in STORAGES
    for step in steps
    for victim in VICTIMS
    if _has_a_part(step, victim)
]


def count(world, node, returns=False):
    """An evacuation's source is dead already, so its return is counted instead."""
    for server in moving(world).values():
        move, kind = server.move, kind_of(world, server)
        local = world.hypervisors[move.source].shelf == move.source
        storage = "local" if local or (move.destination and not move.shared) else "shared"
        for victim in VICTIMS:
            is_absent = (victim, move.wish.kind) == ("source", MoveKind.EVACUATION)
            if node in nodes_of(world, move, victim) and returns == is_absent:
                world.crashes[Cell(kind, storage, str(server.task or UNDECIDED), victim)] += 1


def nodes_of(world, move, victim):
    if victim in ("conductor", "scheduler"):
        return world.conductors if victim == "conductor" else world.schedulers
    host = move.source if victim == "source" else move.destination
    return [world.agent_of(host)] if host else []


def kind_of(world, server):
    move, wish = server.move, server.move.wish
    name = {MoveKind.COLD: "cold", MoveKind.LIVE: "live"}.get(wish.kind, str(wish.kind))
    if wish.unit and wish.kind is not MoveKind.EVACUATION:
        return f"unit, {name}"
    if wish.plan_id:
        return "rebalance" if wish.host else f"drain, {name}"
    if wish.kind is MoveKind.LIVE:
        if not move.fault and (move.aborting or move.ending is MoveStatus.CANCELLED):
            return "live, aborted"
        return "live, overdue" if server.id in world.restless else name
    name += " in place" * (move.source == move.destination)
    return name + ", reverted" * (move.status is MoveStatus.REVERTING)


def table(crashes):
    """Its lines. Each column has the crashes with local disks, and then with shared ones."""
    yield f"{'Crashes, local/shared':43}" + "".join(f"{victim:>13}" for victim in VICTIMS)
    for kind, steps in STEPS.items():
        for step in steps:
            columns = (
                "/".join(str(crashes[Cell(kind, each, step, victim)]) for each in STORAGES)
                if _has_a_part(step, victim)
                else "-"
                for victim in VICTIMS
            )
            yield f"{kind:27}{step:16}" + "".join(f"{column:>13}" for column in columns)
    yield f"Covered: {sum(cell in crashes for cell in CELLS)} of {len(CELLS)}."
