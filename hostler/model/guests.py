"""What conductors and agents say to each other about guests."""

from enum import StrEnum

from msgspec import Struct, field

from hostler.model.guest_specs import GuestSpec, Machine
from hostler.model.hosts import DEFAULT_CELL, Inventory
from hostler.model.moves import Transfer


class Power(StrEnum):
    RUNNING = "running"
    OFF = "off"
    PAUSED = "paused"
    DISK_FULL = "disk-full"  # paused by its hypervisor, until the host has room for its writes
    CRASHED = "crashed"
    SUSPENDED = "suspended"  # not running, with its memory saved on its host


PAUSES = frozenset({Power.PAUSED, Power.DISK_FULL})


class Operation(StrEnum):
    SPAWN = "build"
    REBUILD = "rebuild"
    DESTROY = "destroy"
    START = "start"
    STOP = "stop"
    REBOOT = "reboot"
    HARD_REBOOT = "hard-reboot"
    SUSPEND = "suspend"
    WAKE = "wake"
    # The steps of a move.
    PREPARE = "prepare"
    SEND = "send"
    ARRIVE = "arrive"
    DISCARD = "discard"
    COMMIT = "commit"
    RESTORE = "restore"


class ServerCommand(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An order for one guest. A higher generation supersedes it."""

    host: str
    server_id: str
    generation: int
    operation: Operation
    request_id: str
    guest: GuestSpec | None = None  # for a build or a rebuild
    transfer: Transfer | None = None  # for a step of a move; a leftover's discard has none
    stay_off: bool = False  # a rebuild that leaves the guest powered off
    in_hard_group: bool = False  # a build that calls for the late check
    identity: str | None = None  # of the agent that holds the host; any other must drop it
    sent_at: float | None = None  # a time at which the ledger called for this build or rebuild
    signature: str = ""  # see `hostler.ledger.backup.signatures`; a leftover's removal has none


class ResultStatus(StrEnum):
    DONE = "done"
    FAILED = "failed"
    DECLINED = "declined"  # the late check stopped the build; the host is not at fault
    UNSURE = "unsure"  # a live send failed, and the guest may have got there all the same


class ServerResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a command ended. A `power` of None confirms that the host has no such guest."""

    host: str
    server_id: str
    generation: int
    status: ResultStatus = field(name="result")  # as journals have it
    power: Power | None
    message: str = ""  # the server's owner reads this, so it names no host and no path
    detail: str = ""  # for admins
    named_hosts: tuple[str, ...] = ()  # where the late check found the group's other members
    request_id: str = ""  # of its command; 0.1.0 kept it only for a failure
    handoff: str | None = None  # from a prepare, for the move's source
    machine: Machine | None = None
    of_move: bool = False  # so a `power` of None does not mean that the server's guest is destroyed
    signature: str = ""  # of its command


class Progress(Struct, frozen=True):
    """A long command has advanced, so its time limit counts afresh."""

    host: str
    server_id: str
    generation: int


class PowerReport(Struct, frozen=True):
    """A guest as its hypervisor shows it, outside any command. A `power` of None: it is gone.

    `generation` is that of the last command that the agent finished for it, or 0.
    """

    server_id: str
    power: Power | None
    generation: int
    addresses: tuple[tuple[str, str], ...] = ()  # pairs of a MAC and an IP address
    signature: str = ""  # of that command


class SeenCommand(Struct, frozen=True, array_like=True):
    """A command that a host has had. A ledger that lacks it has gone back in time."""

    host: str
    server_id: str
    generation: int
    signature: str = ""


class ResyncReport(Struct, frozen=True, omit_defaults=True):
    """What an agent believes that conductors know of one host's guests, by server id."""

    host: str
    powers: dict[str, Power] = {}
    addresses: dict[str, tuple[tuple[str, str], ...]] = {}  # of those that show any


class OwnershipRequest(Struct, frozen=True):
    """An agent asks for its name and its hosts' names."""

    agent: str
    identity: str  # tells one installation from another of the same name
    hosts: tuple[str, ...]
    guests: dict[str, tuple[str, ...]] = {}  # server ids, of the hosts that it was asked to show


class OwnershipReply(Struct, frozen=True):
    """The answer to a roll call. If it is empty, the names are the agent's."""

    refusal: str | None = None
    show: tuple[str, ...] = ()  # ask again, with the guests of these hosts


class Registration(Struct, frozen=True):
    """A host's whole state, taken while it runs no command."""

    host: str
    agent: str
    inventory: Inventory
    guests: tuple[PowerReport, ...]
    identity: str
    boot_id: str
    serial: int  # rises with each that the host sends, so that a late one is known
    cell: str = DEFAULT_CELL  # set by the conductor, which knows the broker that brought this


class RegistrationReply(Struct, frozen=True):
    """The answer to a registration: guests that the host must destroy before it builds."""

    destroy: tuple[ServerCommand, ...] = ()
    refusal: str | None = None  # the host is another agent's
    outdated_by: int | None = None  # nothing was recorded: register again, with a higher serial
    # Each server's newest generation that it may no longer carry out.
    void: dict[str, int] = {}


class HeartbeatReply(Struct, frozen=True):
    """The answer to a heartbeat."""

    register_again: bool = False
    hosts_to_register: tuple[str, ...] = ()  # if not all of them
    refusal: str | None = None  # the name is another agent's
    forced_down: tuple[str, ...] = ()  # these must register if the agent has been out of touch
