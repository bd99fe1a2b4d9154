"""Nova's words for where a server stands."""

from conductor.lifecycle.actions import MOVE_TASKS, STATUSES, TASKS
from hostler.model.guests import PAUSES, Power
from hostler.model.hosts import Host
from hostler.model.moves import MoveStage, stage_of
from hostler.model.servers import GUEST_STATES, LIVE_STATES, STRANDED_TASKS, Server, State, Task

_WHILE_MOVING = {
    MoveStage.COLD: "RESIZE",
    MoveStage.CONFIRMING: "VERIFY_RESIZE",
    MoveStage.REVERTING: "REVERT_RESIZE",
    MoveStage.LIVE: "MIGRATING",
    MoveStage.EVACUATING: "REBUILD",
}
_STAGE_TASK_STATES = {
    MoveStage.CONFIRMING: "resize_confirming",
    MoveStage.REVERTING: "resize_reverting",
    MoveStage.LIVE: "migrating",
    MoveStage.EVACUATING: "rebuilding",
}
POWER_STATES = {
    None: 0,
    Power.RUNNING: 1,
    Power.PAUSED: 3,
    Power.DISK_FULL: 3,
    Power.OFF: 4,
    Power.CRASHED: 6,
    Power.SUSPENDED: 7,
}

# Clients may ask for any of Nova's statuses, though no server here has these.
KNOWN_STATUSES = frozenset(
    [
        *STATUSES.values(),
        *(row.status for row in TASKS.values() if row.status),
        *_WHILE_MOVING.values(),
        *("PASSWORD", "PAUSED", "RESCUE", "SHELVED", "SHELVED_OFFLOADED"),
        *("SOFT_DELETED", "UNKNOWN"),
    ]
)


def phase(server: Server) -> tuple[State, Task | None, MoveStage]:
    """What `status` and `task_state` go by."""
    move = server.move
    return (
        server.state,
        server.task,
        stage_of(move.request.kind, move.status) if move else MoveStage.COLD,
    )


def status(state: State, task: Task | None, stage: MoveStage = MoveStage.COLD) -> str:
    if task in MOVE_TASKS and _shows_move(state, stage):
        # A move that confirms itself never offers the choice.
        unasked = stage is MoveStage.CONFIRMING and state is not State.RESIZED
        return "RESIZE" if unasked else _WHILE_MOVING[stage]
    if task and (state is State.ACTIVE or task is Task.REBUILDING):
        return TASKS[task].status or STATUSES[state]
    return STATUSES[state]


def is_stranded(server: Server, host: Host | None) -> bool:
    """Its host is forced down, and it is not being evacuated."""
    return host is not None and host.forced_down and server.task in STRANDED_TASKS


def status_on(server: Server, host: Host | None) -> str:
    """Not ERROR for a stranded server: clients delete those, and its disks may yet come back."""
    if server.state in LIVE_STATES and is_stranded(server, host):
        return "UNKNOWN"
    is_paused = (server.state, server.task) == (State.ACTIVE, None) and server.power in PAUSES
    return "PAUSED" if is_paused else status(*phase(server))


def _shows_move(state: State, stage: MoveStage) -> bool:
    if state is State.ERROR:
        return stage is MoveStage.EVACUATING
    return state in GUEST_STATES or state is State.RESIZED


def task_state(state: State, task: Task | None, stage: MoveStage = MoveStage.COLD) -> str | None:
    if task is None:
        return "waiting" if awaits_lease(state, task) else None
    if task in MOVE_TASKS and stage is not MoveStage.COLD:
        return _STAGE_TASK_STATES[stage]
    return TASKS[task].task_state


def awaits_lease(state: State, task: Task | None) -> bool:
    return state is State.BUILDING and task is None
