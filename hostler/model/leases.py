"""Leases: servers that wait in line or are reserved ahead, all or none."""

import re
from datetime import UTC, datetime
from enum import StrEnum

from msgspec import Struct

from hostler.model.allocations import Claim
from hostler.model.decisions import Refusal
from hostler.model.errors import Invalid
from hostler.model.servers import Fault, Spec

# How many guests a conductor tells to go in a second, while none of them answers.
COMMANDS_A_SECOND = 200


class LeaseKind(StrEnum):
    IMMEDIATE = "immediate"
    BEST_EFFORT = "best-effort"
    RESERVATION = "reservation"


class LeaseState(StrEnum):
    PENDING = "pending"  # no scheduler has decided on it
    QUEUED = "queued"
    RESERVED = "reserved"
    RUNNING = "running"
    VACATING = "vacating"  # preempted, and its guests are being suspended, stopped or destroyed
    SUSPENDED = "suspended"  # in the queue again, with its disks on its hosts
    ENDED = "ended"
    CANCELLED = "cancelled"
    REFUSED = "refused"
    FAILED = "failed"


IN_LINE = frozenset({LeaseState.QUEUED, LeaseState.SUSPENDED})
CLOSED = frozenset({LeaseState.ENDED, LeaseState.CANCELLED, LeaseState.REFUSED, LeaseState.FAILED})


class Terms(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: LeaseKind = LeaseKind.IMMEDIATE
    start: float | None = None  # of a reservation
    duration: float | None = None  # in seconds; if None, it runs until it is cancelled
    preemptible: bool = False  # never of a reservation
    limited: bool = False  # the limits on what one project may book apply to it


class Eviction(Struct, frozen=True, kw_only=True):
    """A preemption that is planned or under way."""

    begin_at: float
    done_by: float
    suspend: bool  # if not, the guests are shut down
    requeue: bool = False  # they are destroyed with their disks, and the lease starts afresh


class Lease(Struct, frozen=True, kw_only=True):
    """Its servers exist from its submission. While they wait they are BUILDING with no task."""

    id: str
    project_id: str
    user_id: str
    name: str
    reservation_id: str  # that of its servers
    spec: Spec
    group_id: str | None = None
    count: int = 1  # of its servers that are neither deleted nor being deleted
    terms: Terms = Terms()
    keeps_errors: bool = False  # it came as a create, whose owner looks for the fault on a server
    created_at: float

    state: LeaseState = LeaseState.PENDING
    remaining: float | None = None  # of its duration, since it was suspended
    started_at: float | None = None
    ends_at: float | None = None  # while it runs
    eviction: Eviction | None = None
    preemptions: int = 0
    first_since: float | None = None  # when it became its project's first in line
    holds_until: float | None = None  # with no start in sight, it holds up others until then
    fault: Fault | None = None  # why it was refused or failed, or is at risk while RESERVED
    due_at: float | None = None  # when it next needs attention, if nothing else happens
    updated_at: float
    closed_at: float | None = None

    @property
    def time_left(self) -> float | None:
        """How long it will run when it next starts."""
        return self.terms.duration if self.remaining is None else self.remaining

    @property
    def at_risk(self) -> bool:
        return self.state is LeaseState.RESERVED and self.fault is not None


class Booking(Struct, frozen=True):
    """Room that is kept for one server of a reservation, or of the head of the queue."""

    lease_id: str
    starts_at: float
    ends_at: float | None
    claim: Claim  # of a suspended server, only what it lacks


class Served(Struct, frozen=True):
    """What a scheduler did for the leases."""

    server_ids: list[str] = []  # those that have a new task to be sent
    more: bool = False  # it ran out of time, so ask again


class EstimateRequest(Struct, frozen=True):
    lease_ids: list[str]
    explain: bool = False
    optional: bool = False  # a scheduler that is asked very often may give no answer


class Estimate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a lease that waits, in line or for its reservation, can expect."""

    position: int | None = None  # in the queue, from 1
    expected_start: float | None = None  # None if it waits for servers that have no end
    firm: bool = False  # its room is booked
    waits_for: str = ""  # a sentence for its owner; only if an explanation was asked for
    shortage: Refusal | None = None  # likewise: why it does not fit now, if it does not
    blocked: bool = False  # by its image or project, as `waits_for` says


# Reading a lease's terms from text, in any letter case and with stray spaces.
#
# Hints, request bodies and templates share them, so a message names the term and no path.

_DAY = 86_400
LONGEST_DAYS = 36_500  # of a duration, and of the wait for a reservation
MOST_CHARACTERS = 64

_CLOCK = re.compile(r"([0-9]+) ?: ?([0-5]?[0-9]) ?: ?([0-5]?[0-9](?:\.[0-9]+)?)")
_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_DATE_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ t][0-9]{2}:.*")
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def read_start(text: str, now: float) -> tuple[LeaseKind, float | None]:
    """The kind of lease that a start asks for, and a reservation's time, which may be past."""
    word = _tidy(text)
    if word == "now":
        return LeaseKind.IMMEDIATE, None
    if word in ("best_effort", "best-effort"):
        return LeaseKind.BEST_EFFORT, None
    if word.startswith("+") and (delay := _clock_seconds(word[1:].lstrip())) is not None:
        start = now + delay
    elif (moment := _moment(word)) is not None:
        start = moment
    else:
        raise Invalid(
            "start must be now, best_effort, +HH:MM:SS, or a date and time "
            "such as 2030-01-31 18:00:00."
        )
    if start > now + LONGEST_DAYS * _DAY:
        raise Invalid(f"start must be at most {LONGEST_DAYS:,} days away.")
    return LeaseKind.RESERVATION, start


def read_duration(text: str) -> float | None:
    """In seconds, or None if there is no end."""
    word = _tidy(text)
    if word == "unlimited":
        return None
    seconds = float(word) if _SECONDS.fullmatch(word) else _clock_seconds(word)
    if seconds is None:
        raise Invalid("duration must be HH:MM:SS, a number of seconds, or unlimited.")
    if not 1 <= seconds <= LONGEST_DAYS * _DAY:
        raise Invalid(f"duration must be from 1 second to {LONGEST_DAYS:,} days, or unlimited.")
    return seconds


def read_yes_no(text: str) -> bool:
    answer = _ANSWERS.get(_tidy(text))
    if answer is None:
        raise Invalid("preemptible must be yes or no.")
    return answer


def _tidy(text: str) -> str:
    word = " ".join(text.lower().split())
    return word if len(word) <= MOST_CHARACTERS else ""


def _clock_seconds(word: str) -> float | None:
    found = _CLOCK.fullmatch(word)
    return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3]) if found else None


def _moment(word: str) -> float | None:
    if not _DATE_AND_TIME.fullmatch(word):
        return None
    try:
        moment = datetime.fromisoformat(word.upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
