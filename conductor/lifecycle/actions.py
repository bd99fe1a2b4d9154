"""One row for each action that a user may ask of a server, and one for each task.

Routes, policy rules, refusals, statuses, events and commands all follow from these rows. An action
that takes no arguments and only changes a guest's power needs no other code in a conductor.
"""

from collections.abc import Set
from typing import Literal, NamedTuple

from hostler.model.errors import Conflict, NotFound
from hostler.model.guests import Operation, Power
from hostler.model.moves import MoveKind
from hostler.model.servers import (
    GUEST_STATES,
    LIVE_STATES,
    PLUGGING_TASKS,
    SHELVED_STATES,
    Action,
    Server,
    State,
    Task,
)

# The API's `status` of a server, unless its task or its move shows another.
STATUSES = {
    State.BUILDING: "BUILD",
    State.ACTIVE: "ACTIVE",
    State.STOPPED: "SHUTOFF",
    State.PAUSED: "PAUSED",
    State.SAVED: "SUSPENDED",
    State.SUSPENDED: "SUSPENDED",
    State.RESCUED: "RESCUE",
    State.RESIZED: "VERIFY_RESIZE",
    State.SHELVED: "SHELVED",
    State.SHELVED_OFFLOADED: "SHELVED_OFFLOADED",
    State.ERROR: "ERROR",
    State.DELETED: "DELETED",
}


class TaskRow(NamedTuple):
    operation: Operation | None  # what the host's agent is sent, if the task is an agent's
    task_state: str | None  # as the API shows it
    event: str  # its name in os-instance-actions
    goal: str  # ends the sentence "It waits for its host to", or "for a scheduler to"
    power: Power | None = None  # what it leaves the guest in, if that is all that it does
    status: str | None = None  # shown in place of ACTIVE while it lasts
    # Begun when its host has rebooted. The agent may have finished the task just before, and
    # would answer from its journal with a power that no longer holds.
    after_reboot: Task | None = None


# These task states are those of a cold move. Any other move shows its stage instead.
MOVE_TASKS = {
    Task.MOVE_SCHEDULING: TaskRow(
        None, "resize_prep", "conductor_migrate_server", "find a host to move it to"
    ),
    Task.PREPARING: TaskRow(
        Operation.PREPARE, "resize_prep", "compute_prepare_move", "prepare for its move"
    ),
    Task.AWAITING_GROUP: TaskRow(None, "resize_migrating", "conductor_await_group", ""),
    Task.SENDING: TaskRow(
        Operation.SEND, "resize_migrating", "compute_send_instance", "send it to its new host"
    ),
    Task.ARRIVING: TaskRow(
        Operation.ARRIVE, "resize_finish", "compute_finish_move", "take it over"
    ),
    Task.DISCARDING: TaskRow(
        Operation.DISCARD,
        "resize_reverting",
        "compute_discard_copy",
        "remove the copy that its move left",
    ),
    Task.COMMITTING: TaskRow(
        Operation.COMMIT, "resize_confirming", "compute_confirm_resize", "confirm its move"
    ),
    Task.HALTING: TaskRow(
        Operation.STOP,
        "resize_reverting",
        "compute_revert_resize",
        "stop it, so that its move can be reverted",
    ),
    Task.RESTORING: TaskRow(
        Operation.RESTORE, "resize_reverting", "compute_finish_revert_resize", "take it back"
    ),
}
TASKS = MOVE_TASKS | {
    Task.SCHEDULING: TaskRow(
        None, "scheduling", "conductor_schedule_and_build_instances", "find a host"
    ),
    Task.SPAWNING: TaskRow(
        Operation.SPAWN,
        "spawning",
        "compute__do_build_and_run_instance",
        "build it",
        after_reboot=Task.SPAWNING,
    ),
    # No task state, since the owner has nothing to wait for.
    Task.ABANDONING: TaskRow(
        Operation.DESTROY, None, "compute_cleanup_failed_build", "remove what its failed build left"
    ),
    Task.REBUILDING: TaskRow(
        Operation.REBUILD, "rebuilding", "compute_rebuild_instance", "rebuild it", status="REBUILD"
    ),
    Task.DELETING: TaskRow(
        Operation.DESTROY, "deleting", "compute_terminate_instance", "delete it"
    ),
    Task.STARTING: TaskRow(
        Operation.START,
        "powering-on",
        "compute_start_instance",
        "start it",
        Power.RUNNING,
        after_reboot=Task.AUTOSTARTING,
    ),
    Task.AUTOSTARTING: TaskRow(
        Operation.START,
        "powering-on",
        "compute_resume_state_on_host_boot",
        "start it again after the host's reboot",
        Power.RUNNING,
        after_reboot=Task.AUTOSTARTING,
    ),
    Task.STOPPING: TaskRow(
        Operation.STOP, "powering-off", "compute_stop_instance", "stop it", Power.OFF
    ),
    Task.REBOOTING: TaskRow(
        Operation.REBOOT,
        "rebooting",
        "compute_reboot_instance",
        "reboot it",
        Power.RUNNING,
        status="REBOOT",
        after_reboot=Task.AUTOSTARTING,
    ),
    Task.HARD_REBOOTING: TaskRow(
        Operation.HARD_REBOOT,
        "rebooting_hard",
        "compute_reboot_instance",
        "reboot it",
        Power.RUNNING,
        status="HARD_REBOOT",
        after_reboot=Task.HARD_REBOOTING,
    ),
    Task.PAUSING: TaskRow(
        Operation.PAUSE,
        "pausing",
        "compute_pause_instance",
        "pause it",
        Power.PAUSED,
        after_reboot=Task.PAUSING,  # which fails, and so tells that the guest is off
    ),
    Task.UNPAUSING: TaskRow(
        Operation.UNPAUSE,
        "unpausing",
        "compute_unpause_instance",
        "unpause it",
        Power.RUNNING,
        after_reboot=Task.AUTOSTARTING,
    ),
    Task.RESCUING: TaskRow(
        Operation.RESCUE,
        "rescuing",
        "compute_rescue_instance",
        "boot it from its rescue image",
        after_reboot=Task.RESCUING,
    ),
    Task.UNRESCUING: TaskRow(
        Operation.UNRESCUE,
        "unrescuing",
        "compute_unrescue_instance",
        "boot it from its own disk",
        after_reboot=Task.UNRESCUING,
    ),
    Task.SAVING: TaskRow(
        Operation.SUSPEND,
        "suspending",
        "compute_suspend_instance",
        "suspend it",
        Power.SUSPENDED,
        after_reboot=Task.SAVING,
    ),
    Task.RESUMING: TaskRow(
        Operation.WAKE,
        "resuming",
        "compute_resume_instance",
        "resume it",
        Power.RUNNING,
        after_reboot=Task.AUTOSTARTING,
    ),
    Task.SUSPENDING: TaskRow(
        Operation.SUSPEND, "suspending", "compute_suspend_instance", "suspend it for a reservation"
    ),
    Task.SHUTTING_DOWN: TaskRow(
        Operation.STOP,
        "powering-off",
        "compute_shut_down_for_preemption",
        "shut it down for a reservation",
    ),
    Task.WAKING: TaskRow(Operation.WAKE, "resuming", "compute_resume_instance", "resume it"),
    Task.SNAPSHOTTING: TaskRow(
        Operation.SNAPSHOT, "image_snapshot", "compute_snapshot_instance", "save it as an image"
    ),
    Task.BACKING_UP: TaskRow(
        Operation.SNAPSHOT, "image_backup", "compute_backup_instance", "back it up"
    ),
    Task.SHELVING: TaskRow(
        Operation.STOP, "shelving", "compute_shelve_instance", "stop it, so that it can be shelved"
    ),
    Task.SHELVING_IMAGE: TaskRow(
        Operation.SNAPSHOT,
        "shelving_image_uploading",
        "compute_upload_shelved_image",
        "save its disks as images",
    ),
    Task.OFFLOADING: TaskRow(
        Operation.DISCARD,
        "shelving_offloading",
        "compute_shelve_offload_instance",
        "remove its copy of the disks",
    ),
    Task.UNSHELVING: TaskRow(
        Operation.START,
        "unshelving",
        "compute_unshelve_instance",
        "start it",
        after_reboot=Task.UNSHELVING,
    ),
    Task.ATTACHING: TaskRow(
        Operation.ATTACH_INTERFACE,
        "attaching_interface",
        "compute_attach_interface",
        "attach an interface to it",
    ),
    Task.DETACHING: TaskRow(
        Operation.DETACH_INTERFACE,
        "detaching_interface",
        "compute_detach_interface",
        "detach an interface from it",
    ),
    Task.REQUEUEING: TaskRow(
        Operation.DESTROY,
        "requeueing",
        "compute_requeue_instance",
        "remove it, so that its lease can wait in the queue again",
    ),
}
POWER_TASKS = frozenset(task for task, row in TASKS.items() if row.power)


class ActionRow(NamedTuple):
    name: str  # the key in the body of POST /servers/{id}/action
    rule: str  # its policy rule, after "os_compute_api:"
    action: Action  # its name in os-instance-actions
    task: Task  # the first that it begins
    states: Set[State]  # from which it may be asked
    interrupts: Set[Task] = frozenset()  # any other task refuses it
    role: Literal["member", "manager", "admin"] = "member"  # the least that its rule allows
    destroys_disks: bool = False  # so the rule for a delete must allow it too
    operation: str = ""  # for a refusal, if that is not the operation's name


_SETTLED = {State.ACTIVE, State.STOPPED}

# By the operation that the user asks for.
ACTIONS = {
    Operation.DESTROY: ActionRow(
        "forceDelete",
        "os-deferred-delete:force",
        Action.DELETE,
        Task.DELETING,
        set(State),
        interrupts=set(Task),
        destroys_disks=True,
    ),
    Operation.REBUILD: ActionRow(
        "rebuild",
        "servers:rebuild",
        Action.REBUILD,
        Task.REBUILDING,
        _SETTLED | {State.ERROR},
        destroys_disks=True,
    ),
    Operation.START: ActionRow(
        "os-start", "servers:start", Action.START, Task.STARTING, {State.STOPPED}
    ),
    Operation.STOP: ActionRow(
        "os-stop", "servers:stop", Action.STOP, Task.STOPPING, {State.ACTIVE}, {Task.AUTOSTARTING}
    ),
    Operation.REBOOT: ActionRow(
        "reboot", "servers:reboot", Action.REBOOT, Task.REBOOTING, {State.ACTIVE}
    ),
    Operation.HARD_REBOOT: ActionRow(
        "reboot",
        "servers:reboot",
        Action.REBOOT,
        Task.HARD_REBOOTING,
        GUEST_STATES | {State.ERROR},
        interrupts={Task.REBOOTING, Task.HARD_REBOOTING, Task.AUTOSTARTING, Task.SAVING},
    ),
    Operation.PAUSE: ActionRow(
        "pause", "os-pause-server:pause", Action.PAUSE, Task.PAUSING, {State.ACTIVE}
    ),
    Operation.UNPAUSE: ActionRow(
        "unpause", "os-pause-server:unpause", Action.UNPAUSE, Task.UNPAUSING, {State.PAUSED}
    ),
    Operation.RESCUE: ActionRow(
        "rescue", "os-rescue", Action.RESCUE, Task.RESCUING, _SETTLED | {State.ERROR}
    ),
    Operation.UNRESCUE: ActionRow(
        "unrescue", "os-unrescue", Action.UNRESCUE, Task.UNRESCUING, {State.RESCUED, State.ERROR}
    ),
    Operation.SUSPEND: ActionRow(
        "suspend", "os-suspend-server:suspend", Action.SUSPEND, Task.SAVING, {State.ACTIVE}
    ),
    Operation.WAKE: ActionRow(
        "resume",
        "os-suspend-server:resume",
        Action.RESUME,
        Task.RESUMING,
        {State.SAVED},
        operation="resume",
    ),
}
MOVES = {
    MoveKind.COLD: ActionRow(
        "migrate",
        "os-migrate-server:migrate",
        Action.MIGRATE,
        Task.MOVE_SCHEDULING,
        _SETTLED,
        role="manager",
        operation="migrate",
    ),
    MoveKind.RESIZE: ActionRow(
        "resize",
        "servers:resize",
        Action.RESIZE,
        Task.MOVE_SCHEDULING,
        _SETTLED,
        operation="resize",
    ),
    MoveKind.LIVE: ActionRow(
        "os-migrateLive",
        "os-migrate-server:migrate_live",
        Action.LIVE_MIGRATE,
        Task.MOVE_SCHEDULING,
        LIVE_STATES,
        role="manager",
        operation="live-migrate",
    ),
    MoveKind.EVACUATION: ActionRow(
        "evacuate",
        "os-evacuate",
        Action.EVACUATE,
        Task.MOVE_SCHEDULING,
        GUEST_STATES | {State.RESCUED, State.ERROR},
        interrupts=POWER_TASKS | {Task.REBUILDING, *PLUGGING_TASKS},
        role="admin",
        destroys_disks=True,
        operation="evacuate",
    ),
}
CONFIRM = ActionRow(
    "confirmResize",
    "servers:confirm_resize",
    Action.CONFIRM_RESIZE,
    Task.DISCARDING,
    {State.RESIZED},
    operation="confirm the move of",
)
REVERT = ActionRow(
    "revertResize",
    "servers:revert_resize",
    Action.REVERT_RESIZE,
    Task.HALTING,
    {State.RESIZED},
    destroys_disks=True,  # the new copy
    operation="revert the move of",
)
_WITH_DISKS = GUEST_STATES | {State.SUSPENDED}
SNAPSHOT = ActionRow(
    "createImage", "servers:create_image", Action.CREATE_IMAGE, Task.SNAPSHOTTING, _WITH_DISKS
)
BACKUP = ActionRow(
    "createBackup",
    "os-create-backup",
    Action.CREATE_BACKUP,
    Task.BACKING_UP,
    _WITH_DISKS,
    operation="back up",
)
SHELVE = ActionRow(
    "shelve", "os-shelve:shelve", Action.SHELVE, Task.SHELVING, GUEST_STATES, operation="shelve"
)
OFFLOAD = ActionRow(
    "shelveOffload",
    "os-shelve:shelve_offload",
    Action.OFFLOAD,
    Task.OFFLOADING,
    {State.SHELVED},
    role="admin",
    operation="offload",
)
UNSHELVE = ActionRow(
    "unshelve",
    "os-shelve:unshelve",
    Action.UNSHELVE,
    Task.UNSHELVING,
    SHELVED_STATES,
    operation="unshelve",
)
_PLUGGABLE = _SETTLED | {State.PAUSED, State.SHELVED_OFFLOADED}
ATTACH = ActionRow(
    "interfaceAttachment",
    "os-attach-interfaces:create",
    Action.ATTACH_INTERFACE,
    Task.ATTACHING,
    _PLUGGABLE,
    operation="attach an interface to",
)
DETACH = ActionRow(
    "interfaceAttachment",
    "os-attach-interfaces:delete",
    Action.DETACH_INTERFACE,
    Task.DETACHING,
    _PLUGGABLE,
    operation="detach an interface from",
)


def check_may_change(server: Server, by_admin: bool) -> None:
    if server.state is State.DELETED:
        raise NotFound(f"Instance {server.id} could not be found.")
    check_unlocked(server, by_admin)


def check_unlocked(server: Server, by_admin: bool) -> None:
    """A locked server takes changes from admins alone."""
    if server.locked_by is not None and not by_admin:
        raise Conflict(f"Instance {server.id} is locked.")


def check_allowed(server: Server, row: ActionRow, host_forced_down: bool = False) -> None:
    """For an action that needs the server's guest."""
    check_idle(server, row)
    if server.host is None or server.launched_at is None:
        raise Conflict(f"{cannot(row, server)}: it has no guest on any host.")
    if host_forced_down:
        raise Conflict(f"{cannot(row, server)}: its host is forced down.")


def check_idle(server: Server, row: ActionRow) -> None:
    """It must be in one of the row's states, with no task but one that the action interrupts."""
    interrupts = server.task in row.interrupts and server.move is None
    # One that is started again after its host's reboot still counts as running.
    if server.state not in row.states and not (interrupts and server.task is Task.AUTOSTARTING):
        raise Conflict(f"{cannot(row, server)} while it is {_in_state(server)}.")
    if server.task and not interrupts:
        # The names of a move's steps mean nothing to a user.
        moving = server.move and server.task not in (Task.DELETING, Task.REQUEUEING)
        doing = "moving" if moving else server.task.label
        raise Conflict(f"{cannot(row, server)} while it is {doing}.")


def cannot(row: ActionRow, server: Server) -> str:
    """How each refusal begins."""
    return f"Cannot {row.operation or TASKS[row.task].operation} server {server.id}"


def _in_state(server: Server) -> str:
    why = ", since its lease was preempted" if server.state is State.SUSPENDED else ""
    return f"in vm_state {server.state.vm_state}{why}"
