"""What the scheduler decides, and why."""

from enum import StrEnum

from msgspec import Struct

from hostler.model.moves import MoveKind
from hostler.model.servers import Move, Spec


class Outlook(StrEnum):
    NEVER = "never"  # not with the hosts as they are built and labelled, even if they were empty
    NOT_NOW = "not-now"


class Reason(Struct, frozen=True):
    """One need that one host does not meet. A code never changes its meaning.

    The server's owner reads the two phrases, as in "It needs {wants}, and the host {has}", so
    they name no host and nothing of other projects. Only admins see `need` and `supply`.
    """

    code: str
    need: int | float | str
    supply: int | float | str
    outlook: Outlook
    wants: str
    has: str


class Miss(Struct, frozen=True):
    """A host that came near, with every need that it does not meet, by rule."""

    host: str
    unmet: dict[str, tuple[Reason, ...]]


class Suggestion(Struct, frozen=True):
    """One change to the request, with which the planner found room."""

    setting: str  # an extra spec's key, or such as "memory_mb", "count" or "hint:same_host"
    value: str | None  # None to leave it out
    phrase: str  # as in "It would fit {phrase}."


class BookingConflict(Struct, frozen=True, kw_only=True):
    """The booking that keeps a request out. Only its project and admins may learn whose it is."""

    lease_id: str
    name: str
    project_id: str
    reserved: bool  # if not, the lease is the head of the queue
    host: str
    starts_at: float
    fits_for: int  # the seconds for which the request could run before it; perhaps 0


class Refusal(Struct, frozen=True, kw_only=True):
    """Its size does not grow with the fleet."""

    message: str  # for the owner: no host name, and nothing of other projects
    detail: str  # for admins
    cause: Reason
    outlook: Outlook  # of the whole request, on the whole fleet
    hosts: int
    removed: dict[str, int] = {}  # hosts by filter; each counts under the first that refused it
    misses: tuple[Miss, ...] = ()
    suggestion: Suggestion | None = None
    booking: BookingConflict | None = None


class Candidate(Struct, frozen=True, array_like=True):
    """A host that passed every filter, with what each weigher gave it, multiplier included."""

    host: str
    scores: dict[str, float]


class MoveSummary(Struct, frozen=True):
    """The move that a decision was for. Its own row may be purged sooner."""

    uuid: str
    kind: MoveKind
    source: str

    @classmethod
    def of(cls, move: Move) -> "MoveSummary":
        return cls(move.uuid, move.request.kind, move.source)


class Explanation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The last decision about a server: a ranking with the winner first, or a refusal."""

    at: float
    ranking: tuple[Candidate, ...] = ()
    refusal: Refusal | None = None
    move: MoveSummary | None = None


class DryRunRequest(Struct, frozen=True, kw_only=True):
    """A create that is only to be thought about."""

    spec: Spec
    project_id: str
    count: int = 1
    group_id: str | None = None
    mover_id: str | None = None  # if it is no create, but this server's move into that group


class RebuildCheck(Struct, frozen=True, kw_only=True):
    """A server that would take another image where it stands."""

    host: str
    project_id: str
    old_spec: Spec
    new_spec: Spec


class DryRunResult(Struct, frozen=True, kw_only=True):
    """What would become of a dry run now: hosts for all of its servers, or a refusal."""

    hosts: tuple[str, ...] = ()
    ranking: tuple[Candidate, ...] = ()  # for the first server
    refusal: Refusal | None = None
    room: int  # how many such servers would fit in all, those asked for included
    room_is_exact: bool = True  # if not, counting was cut short and more may fit
