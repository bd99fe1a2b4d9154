"""The crashes that moves must outlive: by kind of move, storage, step and process."""

from typing import NamedTuple

VICTIMS = ("conductor", "scheduler", "source", "destination")
STORAGES = ("local", "shared")
UNDECIDED = "verify-resize"
_OUT = ("move-scheduling", "preparing", "sending", "arriving")
_COLD, _LIVE = (*_OUT, "clearing", "committing"), (*_OUT, "clearing")
_EVACUATION = ("move-scheduling", "preparing", "arriving")
# A revert, an abort, a force and a deadline are counted from where they part from the plain move.
STEPS = {
    "cold": (*_COLD, UNDECIDED),
    "cold, reverted": ("halting", "restoring", "clearing"),
    "cold, unattended": (UNDECIDED, "clearing", "committing"),
    "resize": (*_COLD, UNDECIDED),
    "resize, reverted": ("halting", "restoring", "clearing"),
    "resize in place": (*_OUT[1:], "committing", UNDECIDED),
    "resize in place, reverted": ("halting", "restoring"),
    "pinned resize in place": (*_OUT[1:], "committing", UNDECIDED),
    "pinned resize in place, reverted": ("halting", "restoring"),
    "leased resize": (*_COLD, UNDECIDED),
    "leased resize, reverted": ("halting", "restoring", "clearing"),
    "live": _LIVE,
    "live, aborted": ("sending", "clearing"),
    "live, overdue": ("sending", "clearing"),
    "live, forced": ("sending", "arriving", "clearing"),
    "live, forced, aborted": ("sending", "clearing"),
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


def lines(crashes, cells=CELLS):
    """Each column has the crashes with local disks, and then with shared ones."""
    yield f"{'Crashes, local/shared':50}" + "".join(f"{victim:>13}" for victim in VICTIMS)
    rows = {(cell.kind, cell.step) for cell in cells}
    for kind, steps in STEPS.items():
        for step in (step for step in steps if (kind, step) in rows):
            columns = (
                "/".join(str(crashes[Cell(kind, each, step, victim)]) for each in STORAGES)
                if Cell(kind, STORAGES[0], step, victim) in cells
                else "-"
                for victim in VICTIMS
            )
            yield f"{kind:34}{step:16}" + "".join(f"{column:>13}" for column in columns)
    yield f"Covered: {sum(cell in crashes for cell in cells)} of {len(cells)}."
