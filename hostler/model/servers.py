"""Servers, and the record of what happened to them."""

from enum import StrEnum
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from hostler.model.allocations import MILLI, Allocation, Amounts, Claim
from hostler.model.flavors import Flavor
from hostler.model.guest_specs import DiskKind, Machine, Nic
from hostler.model.guests import Power
from hostler.model.identity import Caller
from hostler.model.images import Image
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.needs import Hints, Needs
from hostler.model.quotas import Usage
from hostler.model.tasks import SERVER, Amendment, amendments_of
from hostler.model.topology import Fit
from hostler.model.usage import Holding


class State(StrEnum):
    BUILDING = "building"
    ACTIVE = "active"
    STOPPED = "stopped"
    PAUSED = "paused"
    SAVED = "saved"  # suspended on request; it keeps its whole claim
    SUSPENDED = "suspended"  # by the preemption of its lease; it claims only its disk
    RESCUED = "rescued"  # its guest boots from another image, with its own disks attached
    RESIZED = "resized"  # moved, and awaiting a confirm or a revert
    SHELVED = "shelved"  # its disks are in images, and still on its host
    SHELVED_OFFLOADED = "shelved_offloaded"  # its disks are only in images
    ERROR = "error"
    DELETED = "deleted"

    @property
    def vm_state(self) -> str:
        """As the API shows it."""
        return State.SUSPENDED if self is State.SAVED else self


# A built server's state follows its guest, unless a move, a lease or an error holds it in another.
STATE_BY_POWER = {
    Power.RUNNING: State.ACTIVE,
    Power.PAUSED: State.PAUSED,
    Power.OFF: State.STOPPED,
    Power.CRASHED: State.STOPPED,
    Power.SUSPENDED: State.STOPPED,
}
# Only a request leads to SAVED: guests that are found saved may show a repair a preemption.
GUEST_STATES = frozenset({*STATE_BY_POWER.values(), State.SAVED})
BOOTABLE_STATES = GUEST_STATES | {State.RESCUED}  # it has a guest, and all the room for it
LIVE_STATES = frozenset({State.ACTIVE, State.PAUSED})  # its guest is in memory, and migrates live
SHELVED_STATES = frozenset({State.SHELVED, State.SHELVED_OFFLOADED})


class Task(StrEnum):
    """The step that is owed to a server. Its message is sent until it is answered.

    Each has a row in `conductor.lifecycle.actions`.
    """

    SCHEDULING = "scheduling"
    SPAWNING = "spawning"
    ABANDONING = "abandoning"  # the build has failed, and a guest may yet exist
    REBUILDING = "rebuilding"
    DELETING = "deleting"
    STARTING = "starting"
    AUTOSTARTING = "resuming"  # starting again, since its host has rebooted
    STOPPING = "stopping"
    REBOOTING = "rebooting"
    HARD_REBOOTING = "hard-rebooting"
    PAUSING = "pausing"
    UNPAUSING = "unpausing"
    RESCUING = "rescuing"
    UNRESCUING = "unrescuing"
    SAVING = "saving"  # a suspension on request
    RESUMING = "loading"  # from that
    SUSPENDING = "suspending"  # for a preemption
    SHUTTING_DOWN = "shutting-down"  # for a preemption in which its memory cannot be saved
    WAKING = "waking"  # from suspension
    REQUEUEING = "withdrawing"  # its guest is destroyed, and its lease waits again
    SNAPSHOTTING = "snapshotting"
    BACKING_UP = "backing-up"
    SHELVING = "shelving"  # its guest is stopped
    SHELVING_IMAGE = "shelving-image"  # its disks are saved
    OFFLOADING = "offloading"
    UNSHELVING = "unshelving"  # on the host that it has not left; if it has, it is scheduled
    ATTACHING = "attaching"  # an interface
    DETACHING = "detaching"
    # The steps of a move.
    MOVE_SCHEDULING = "move-scheduling"
    PREPARING = "preparing"
    SENDING = "sending"
    ARRIVING = "arriving"
    DISCARDING = "clearing"
    COMMITTING = "committing"
    HALTING = "halting"
    RESTORING = "restoring"
    AWAITING_GROUP = "awaiting-unit"  # no command is out: those that move with it are behind

    @property
    def label(self) -> str:
        """For messages. Its value is a stored format, and need not match its name."""
        return self.name.lower().replace("_", "-")


PLUGGING_TASKS = (Task.ATTACHING, Task.DETACHING)
# On a host that is forced down, any other task has ended, or is taking its server away.
STRANDED_TASKS = (None, Task.SUSPENDING, Task.SHUTTING_DOWN, Task.WAKING, *PLUGGING_TASKS)


class Spec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What was asked for. Flavor and image are copies, since the originals may change or go."""

    flavor: Flavor
    image: Image
    needs: Needs = Needs()  # what the two of them ask for
    hints: Hints = Hints()
    availability_zone: str | None = None
    networks: tuple[str, ...] = ()  # the segments that its host must reach
    unshelved: bool = False  # since its last rebuild, so its root disk does not rest on `image`

    def allocation(self, fit: Fit | None = None) -> Allocation:
        """What it takes of a host on which it has that fit."""
        amounts = self.flavor.amounts
        if numa := self.needs.numa:
            huge_mb = amounts.memory_mb if fit and fit.huge else 0
            amounts -= Amounts(numa.pinned_vcpus * MILLI, huge_mb)
        return Allocation(amounts, fit, self.needs.resources)


class Labels(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an owner may write on a server. Placement reads none of it."""

    description: str | None = None
    metadata: dict[str, str] = {}
    access_ipv4: str | None = None
    access_ipv6: str | None = None
    auto_disk_config: bool = False
    shares_metadata: bool = False  # only as stored: see `hostler.ledger.servers`


class Retry(Struct, frozen=True, kw_only=True):
    """What failed attempts have taught about where this server can go."""

    failed_hosts: tuple[str, ...]
    named_hosts: tuple[str, ...]  # where the last late check found the group's other members
    last_failure: str


_STORED_NAMES = {
    "request": "wish",
    "old_spec": "former",
    "new_spec": "wanted",
    "old_claim": "former_claim",
    "old_auto_disk_config": "former_auto_disk_config",
}


class Rebuild(Struct, frozen=True, kw_only=True, rename=_STORED_NAMES):
    """A rebuild that is not known to have succeeded. It lapses with its generation."""

    generation: int
    old_spec: Spec
    new_spec: Spec
    stay_off: bool
    # Until its host says which disks the guest has, it may have those of this rebuild or of one
    # that it followed. These are by their generations.
    in_doubt: bool = True
    earlier: dict[int, Spec] = {}

    @property
    def doubts(self) -> dict[int, Spec]:
        return self.earlier | {self.generation: self.new_spec} if self.in_doubt else {}


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """The image that a server's task is filling."""

    image_id: str
    backup_type: str | None = None
    rotation: int | None = None  # how many backups of that type are kept, with this one
    disk: DiskKind | None = None  # for a shelve, which saves each in turn
    must_quiesce: bool = False  # so it fails unless a running guest is frozen for it


class Shelf(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a server's disks are kept, from its shelve until its guest runs again."""

    images: dict[DiskKind, str]  # their ids
    # Of the host that it was shelved on.
    architecture: str
    hypervisor_type: str
    was_running: bool = False
    offloads_at_once: bool = False
    # Both are set once the images are whole. A guest with a later generation is newer than they.
    shelved_at: float = 0.0
    generation: int = 0


class Rescue(Struct, frozen=True, kw_only=True):
    """From the request until the guest is known to boot from its own disks again."""

    image: Image
    certain: bool = False  # its host has done it, and has been asked nothing since that undoes it


class Locker(StrEnum):
    OWNER = "owner"
    ADMIN = "admin"


class Fault(Struct, frozen=True, kw_only=True):
    message: str  # for the owner: no host name, and nothing of other projects
    detail: str = ""  # for admins
    at: float


class Move(Struct, frozen=True, kw_only=True, omit_defaults=True, rename=_STORED_NAMES):
    """A move. Until it is settled, its server holds a claim on each end."""

    uuid: str
    id: int = 0  # its number in the list of migrations; set only where that is read
    server_id: str
    project_id: str  # of the server
    caller: Caller
    request: MoveRequest
    status: MoveStatus = MoveStatus.ACCEPTED
    source: str
    destination: str | None = None
    old_spec: Spec
    new_spec: Spec
    old_auto_disk_config: bool | None = None  # once the resize has changed that label
    old_claim: Claim | None = None  # both are set with the destination
    claim: Claim | None = None
    was_running: bool = True
    shared: bool = False  # both hosts see the same disks
    handoff: str | None = None
    addressee: str | None = None  # the host that the server's task is for, if not its own
    prepared: bool = False
    sent: bool = False  # the source has said that all of the guest went over
    arrived: bool = False
    aborting: bool = False
    forced: bool = False  # a live migration that is to pause its running guest, and so complete
    ending: MoveStatus | None = None  # what it ends as, once it has been undone
    revert_failed: bool = False  # so it has stayed on its destination unasked
    predates_restore: bool = False  # of the ledger, so it may have been decided long ago
    abandoned: bool = False  # its server is being deleted or requeued
    returning: bool = False  # it takes back a live migration whose group move failed
    resume: bool = False  # a host has rebooted under it, so its guest may need starting
    failures: int = 0  # of the present step
    retry: Retry | None = None
    fault: Fault | None = None
    created_at: float
    updated_at: float

    @property
    def kind(self) -> MoveKind:
        return self.request.kind

    @property
    def extra(self) -> Usage:
        """Of quota. What shrinks is given back only at the end, so that a revert needs none."""
        return Usage.of(self.new_spec.flavor).growth_over(Usage.of(self.old_spec.flavor))

    @property
    def is_cold(self) -> bool:
        return self.kind in (MoveKind.COLD, MoveKind.RESIZE)

    @property
    def in_place(self) -> bool:
        return self.destination == self.source

    @property
    def amendments(self) -> frozenset[Amendment]:
        return amendments_of(self.aborting, self.forced)

    @property
    def ends(self) -> tuple[str, ...]:
        return (self.source, self.destination) if self.destination else (self.source,)

    def claim_to_keep(self, spec: Spec) -> Claim | None:
        """A resize in place claims enough for both flavors, until its server is left with one."""
        if not self.in_place:
            return None
        return self.claim if spec == self.new_spec else self.old_claim


class Server(Struct, frozen=True, kw_only=True):
    kind: ClassVar[str] = SERVER

    id: str
    project_id: str
    user_id: str
    name: str
    hostname: str
    labels: Labels = Labels()
    spec: Spec
    group_id: str | None = None
    lease_id: str | None = None
    key_name: str | None = None
    seed_id: str | None = None  # of its public key and user data, if it has either
    admin_pass: str | None = None  # sealed, and stored only while `awaits_config_drive`
    nics: tuple[Nic, ...] = ()  # a copy of its ports, in the guest's order

    # The servers of one create share a reservation; `min_count` of them are placed, or none.
    reservation_id: str
    launch_index: int = 0
    min_count: int = 1
    created_at: float

    state: State = State.BUILDING
    task: Task | None = Task.SCHEDULING
    power: Power | None = None
    host: str | None = None  # set exactly while it holds a claim there
    generation: int = 0
    request_id: str  # of the request that is being served, or was last
    retry: Retry | None = None
    rebuild: Rebuild | None = None
    rescue: Rescue | None = None
    extra_disk_mb: int | None = None  # of its claim, for its saved memory or its rescue disk
    move: Move | None = None
    unrestored: Move | None = None  # a resize in place whose guest its host has yet to put back
    plugged_port_id: str | None = None  # that its task attaches or detaches, if it has such a task
    snapshot: Snapshot | None = None
    shelf: Shelf | None = None
    machine: Machine | None = None
    start_on_wake: bool | None = None  # from a preemption until its end: whether its guest ran
    locked_by: Locker | None = None
    locked_reason: str | None = None
    fault: Fault | None = None
    holds_quota: bool = True
    holding: Holding | None = None  # of its open period of usage, which `save_states` keeps
    holding_since: float | None = None
    task_started_at: float | None = None
    task_sent_at: float | None = None
    progressed_at: float | None = None  # when its host last said that a long task is getting on
    updated_at: float
    launched_at: float | None = None
    deleted_at: float | None = None

    @property
    def owner(self) -> tuple[str, str]:
        return self.project_id, self.user_id

    @property
    def usage(self) -> Usage:
        """What its owner is charged for it. During a resize, that covers either flavor."""
        if not self.holds_quota:
            return Usage()
        if move := self.move:
            return Usage.of(move.old_spec.flavor) + move.extra
        return Usage.of(self.spec.flavor)

    @property
    def due_holding(self) -> Holding | None:
        """What counts as its project's usage from now on. A move's second claim does not."""
        if self.host is None or self.launched_at is None or self.state is State.SHELVED_OFFLOADED:
            return None
        flavor, resources = self.spec.flavor, {}
        if self.state is not State.SUSPENDED:
            resources = {"instances": 1, "vcpus": flavor.vcpus, "memory_mb": flavor.memory_mb}
            resources.update(self.spec.needs.resources)
        if disk_gb := flavor.root_gb + flavor.ephemeral_gb:
            resources["disk_gb"] = disk_gb
        if flavor.swap_mb:
            resources["swap_mb"] = flavor.swap_mb
        return Holding(flavor.name, resources) if resources else None

    @property
    def addressee(self) -> str | None:
        """The host that its task is for."""
        return (self.move and self.move.addressee) or self.host

    @property
    def awaits_config_drive(self) -> bool:
        """Whether the request that is being served has yet to write one."""
        if move := self.move:
            return move.kind is MoveKind.EVACUATION and not move.arrived
        return self.state is State.BUILDING or self.task in (Task.REBUILDING, Task.RESCUING)

    @property
    def boot_image(self) -> Image:
        """From which its task makes a disk."""
        return self.rescue.image if self.rescue and self.task is Task.RESCUING else self.spec.image

    @property
    def idle_since(self) -> float:
        """From when its task's time limit counts."""
        return max(self.task_started_at or 0.0, self.progressed_at or 0.0)

    @property
    def attempt(self) -> int:
        """Which try at a build this is, from 1."""
        return 1 + len(self.retry.failed_hosts) if self.retry else 1

    def begin_task(self, task: Task, now: float, **changes: Any) -> "Server":
        return replace(self, **task_begun(task, self.generation, now), **changes)

    def end_task(self, now: float, **changes: Any) -> "Server":
        return replace(
            self, task=None, task_started_at=None, task_sent_at=None, updated_at=now, **changes
        )

    def task_event(self, now: float, failure: str | None = None, detail: str = "") -> "ActionEvent":
        """The history's line for the task that it is leaving."""
        return ActionEvent(
            server_id=self.id,
            request_id=self.request_id,
            started_at=now if self.task_started_at is None else self.task_started_at,
            step=self.task,
            host=self.addressee,
            finished_at=now,
            failure=failure,
            detail=detail or None,
        )


def task_begun(task: Task, generation: int, now: float) -> dict[str, Any]:
    """A server's new fields. The next generation fences off every answer to an earlier task."""
    times = {"task_started_at": now, "task_sent_at": now, "updated_at": now}
    return {"task": task, "generation": generation + 1, **times}


class Waiting(Struct, frozen=True):
    """As much of a server as a scheduler needs."""

    created_at: float
    launch_index: int
    id: str
    project_id: str
    spec: Spec
    group_id: str | None
    reservation_id: str
    min_count: int
    generation: int
    request_id: str
    retry: Retry | None
    lease_id: str | None = None
    task_started_at: float | None = None  # long after its create, if it is being unshelved


class Action(StrEnum):
    """What a user asked for, or a loss of disks that the owner must hear of."""

    CREATE = "create"
    DELETE = "delete"
    START = "start"
    STOP = "stop"
    REBOOT = "reboot"
    PAUSE = "pause"
    UNPAUSE = "unpause"
    SUSPEND = "suspend"
    RESUME = "resume"
    RESCUE = "rescue"
    UNRESCUE = "unrescue"
    RESET_STATE = "resetState"
    REBUILD = "rebuild"
    CREATE_IMAGE = "createImage"
    CREATE_BACKUP = "createBackup"
    SHELVE = "shelve"
    OFFLOAD = "shelveOffload"
    UNSHELVE = "unshelve"
    ATTACH_INTERFACE = "attach_interface"
    DETACH_INTERFACE = "detach_interface"
    LOCK = "lock"
    UNLOCK = "unlock"
    JOIN_GROUP = "join_group"
    LEAVE_GROUP = "leave_group"
    REPAIR = "repair"
    MIGRATE = "migrate"
    RESIZE = "resize"
    LIVE_MIGRATE = "live-migration"
    EVACUATE = "evacuate"
    CONFIRM_RESIZE = "confirmResize"
    REVERT_RESIZE = "revertResize"
    ABORT_MIGRATION = "live_migration_cancel"
    FORCE_MIGRATION = "live_migration_force_complete"
    DISKS_DESTROYED = "disks_destroyed"
    DISKS_REPLACED = "disks_replaced"  # by fresh ones, from its image


class ActionEvent(Struct, frozen=True, kw_only=True):
    """A line of a server's history: a request being accepted (`action`), or one of its steps."""

    server_id: str
    request_id: str
    started_at: float
    action: Action | None = None
    user_id: str | None = None
    project_id: str | None = None
    step: Task | None = None
    host: str | None = None
    finished_at: float | None = None
    failure: str | None = None  # for the owner, like a fault's message
    detail: str | None = None

    @classmethod
    def accepted(
        cls, server_id: str, action: Action, request_id: str, now: float, by: Caller | None = None
    ) -> "ActionEvent":
        """With no caller, it is Hostler's own doing."""
        return cls(
            server_id=server_id,
            request_id=request_id,
            started_at=now,
            action=action,
            user_id=(by and by.user_id) or None,
            project_id=(by and by.project_id) or None,
        )


class Blocker(Struct, frozen=True):
    cause: str  # a clause for the owner, such as "its project is disabled"
    final: bool = False  # nothing can lift it

    @property
    def message(self) -> str:
        """About a lease."""
        return f"It cannot start: {self.cause}."


PROJECT_DISABLED = Blocker("its project is disabled")
