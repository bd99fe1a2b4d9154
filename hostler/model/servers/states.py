"""The states that a server is in, and the tasks that are owed to it."""

from enum import StrEnum

from hostler.model.guests import Power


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
