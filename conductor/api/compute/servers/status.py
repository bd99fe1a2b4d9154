"""Nova's words for where a server stands."""

from hostler.model.guests import PAUSES, Power
from hostler.model.hosts import Host
from hostler.model.moves import MoveStage, stage_of
from hostler.model.servers import STRANDED_TASKS, Server, State, Task

_STATUSES = {
    State.BUILDING: "BUILD",
    State.ACTIVE: "ACTIVE",
    State.STOPPED: "SHUTOFF",
    State.SUSPENDED: "SUSPENDED",
    State.RESIZED: "VERIFY_RESIZE",
    State.ERROR: "ERROR",
    State.DELETED: "DELETED",
}
_WHILE_ACTIVE: dict[Task | None, str] = {
    Task.REBOOTING: "REBOOT",
    Task.HARD_REBOOTING: "HARD_REBOOT",
}
_WHILE_MOVING = {
    MoveStage.COLD: "RESIZE",
    MoveStage.CONFIRMING: "VERIFY_RESIZE",
    MoveStage.REVERTING: "REVERT_RESIZE",
    MoveStage.LIVE: "MIGRATING",
    MoveStage.EVACUATING: "REBUILD",
}

_TASK_STATES: dict[Task | None, str | None] = {
    None: None,
    Task.SCHEDULING: "scheduling",
    Task.SPAWNING: "spawning",
    Task.ABANDONING: None,  # the owner has nothing to wait for
    Task.REBUILDING: "rebuilding",
    Task.DELETING: "deleting",
    Task.STARTING: "powering-on",
    Task.AUTOSTARTING: "powering-on",
    Task.STOPPING: "powering-off",
    Task.REBOOTING: "rebooting",
    Task.HARD_REBOOTING: "rebooting_hard",
    Task.SUSPENDING: "suspending",
    Task.SHUTTING_DOWN: "powering-off",
    Task.WAKING: "resuming",
    Task.REQUEUEING: "requeueing",
}
# The steps of a move go by these names while it is cold, and otherwise by its stage.
_MOVE_TASK_STATES: dict[Task | None, str] = {
    Task.MOVE_SCHEDULING: "resize_prep",
    Task.PREPARING: "resize_prep",
    Task.AWAITING_GROUP: "resize_migrating",
    Task.SENDING: "resize_migrating",
    Task.ARRIVING: "resize_finish",
    Task.COMMITTING: "resize_confirming",
    **dict.fromkeys((Task.HALTING, Task.RESTORING, Task.DISCARDING), "resize_reverting"),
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
        *_STATUSES.values(),
        *_WHILE_ACTIVE.values(),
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
        stage_of(move.wish.kind, move.status) if move else MoveStage.COLD,
    )


def status(state: State, task: Task | None, stage: MoveStage = MoveStage.COLD) -> str:
    if task in _MOVE_TASK_STATES and _shows_move(state, stage):
        # A move that confirms itself never offers the choice.
        unasked = stage is MoveStage.CONFIRMING and state is not State.RESIZED
        return "RESIZE" if unasked else _WHILE_MOVING[stage]
    if task is Task.REBUILDING:
        return "REBUILD"
    if state is State.ACTIVE and task in _WHILE_ACTIVE:
        return _WHILE_ACTIVE[task]
    return _STATUSES[state]


def is_stranded(server: Server, host: Host | None) -> bool:
    """Its host is forced down, and it is not being evacuated."""
    return host is not None and host.forced_down and server.task in STRANDED_TASKS


def status_on(server: Server, host: Host | None) -> str:
    """Not ERROR for a stranded server: clients delete those, and its disks may yet come back."""
    if server.state is State.ACTIVE and is_stranded(server, host):
        return "UNKNOWN"
    is_paused = (server.state, server.task) == (State.ACTIVE, None) and server.power in PAUSES
    return "PAUSED" if is_paused else status(*phase(server))


def _shows_move(state: State, stage: MoveStage) -> bool:
    if state is State.ERROR:
        return stage is MoveStage.EVACUATING
    return state in (State.ACTIVE, State.STOPPED, State.RESIZED)


def task_state(state: State, task: Task | None, stage: MoveStage = MoveStage.COLD) -> str | None:
    if task in _MOVE_TASK_STATES:
        return _STAGE_TASK_STATES.get(stage, _MOVE_TASK_STATES[task])
    return "waiting" if awaits_lease(state, task) else _TASK_STATES[task]


def awaits_lease(state: State, task: Task | None) -> bool:
    return state is State.BUILDING and task is None
