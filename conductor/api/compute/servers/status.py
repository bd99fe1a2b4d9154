"""Nova's words for where a server stands."""

from hostler.model.guests import Power
from hostler.model.servers import State, Task

_STATUSES = {
    State.BUILDING: "BUILD",
    State.ACTIVE: "ACTIVE",
    State.STOPPED: "SHUTOFF",
    State.SUSPENDED: "SUSPENDED",
    State.ERROR: "ERROR",
    State.DELETED: "DELETED",
}
_WHILE_ACTIVE: dict[Task | None, str] = {
    Task.REBOOTING: "REBOOT",
    Task.HARD_REBOOTING: "HARD_REBOOT",
}

_TASK_STATES: dict[Task | None, str | None] = {
    None: None,
    Task.SCHEDULING: "scheduling",
    Task.SPAWNING: "spawning",
    Task.ABANDONING: None,  # the owner has nothing to wait for
    Task.REBUILDING: "rebuilding",
    Task.DELETING: "deleting",
    Task.STARTING: "powering-on",
    Task.RESUMING: "powering-on",
    Task.STOPPING: "powering-off",
    Task.REBOOTING: "rebooting",
    Task.HARD_REBOOTING: "rebooting_hard",
    Task.SUSPENDING: "suspending",
    Task.WAKING: "resuming",
    Task.WITHDRAWING: "requeueing",
}
POWER_STATES = {
    None: 0,
    Power.RUNNING: 1,
    Power.PAUSED: 3,
    Power.OFF: 4,
    Power.CRASHED: 6,
    Power.SUSPENDED: 7,
}

# Clients may ask for any of Nova's statuses, though no server here has these.
KNOWN_STATUSES = frozenset(
    [
        *_STATUSES.values(),
        *_WHILE_ACTIVE.values(),
        "REBUILD",
        *("MIGRATING", "PASSWORD", "PAUSED", "RESCUE", "RESIZE", "REVERT_RESIZE"),
        *("SHELVED", "SHELVED_OFFLOADED", "SOFT_DELETED", "UNKNOWN", "VERIFY_RESIZE"),
    ]
)


def status(state: State, task: Task | None) -> str:
    if task is Task.REBUILDING:
        return "REBUILD"
    if state is State.ACTIVE and task in _WHILE_ACTIVE:
        return _WHILE_ACTIVE[task]
    return _STATUSES[state]


def task_state(state: State, task: Task | None) -> str | None:
    return "waiting" if awaits_lease(state, task) else _TASK_STATES[task]


def awaits_lease(state: State, task: Task | None) -> bool:
    return state is State.BUILDING and task is None
