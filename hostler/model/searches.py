"""What a list asks of the ledger: conditions, an order, and a place to go on from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from hostler.model.images import MemberStatus
from hostler.model.moves import MoveKind, MoveStage, MoveStatus
from hostler.model.servers import Server, State, Task


class FlavorSearch(Struct, frozen=True, kw_only=True):
    """Which flavors to list, and in what order. `order_by` is a field that is never None."""

    public: bool | None = None
    usable_by: str | None = None  # a project: leaves out private flavors that it has no grant for
    min_memory_mb: int = 0
    min_root_gb: int = 0
    order_by: str = "id"
    descending: bool = False


class Range(NamedTuple):
    """From `least`, and below `beyond`. An image that lacks the field is in no range."""

    field: str
    least: float = -math.inf
    beyond: float = math.inf
    outside: bool = False  # the opposite


class ImageSearch(Struct, kw_only=True):
    """An image must meet every condition. A field is one of `Image`, or of its `ImageData`."""

    visible_to: str | None = None  # a project; with None, all images
    member_status: MemberStatus | None = MemberStatus.ACCEPTED  # of that project; None is any
    community_of: str | None = None  # a project, if others' community images are left out
    choices: list[tuple[str, Sequence[Any]]] = []  # a field, and the values that it may have
    ranges: list[Range] = []
    tags: list[str] = []
    properties: list[tuple[str, str]] = []
    order: list[tuple[str, bool]] = []  # a field, and whether it descends; the last is the id


class MoveSearch(Struct, frozen=True, kw_only=True):
    """A move must meet every condition that is not None."""

    id: int | None = None
    uuid: str | None = None
    server_id: str | None = None
    project_id: str | None = None  # of whoever asked for it, as is the user
    user_id: str | None = None
    server_project_id: str | None = None
    kind: MoveKind | None = None
    status: MoveStatus | None = None
    source: str | None = None
    host: str | None = None  # at either end
    changed_since: float | None = None
    changed_before: float | None = None
    older_than: int | None = None  # an id
    limit: int


Phase = tuple[State, Task | None, MoveStage]  # the stage matters only to the tasks of a move


class SortKey(NamedTuple):
    field: str  # of `Server`
    descending: bool


class Pattern(NamedTuple):
    """It is met by a text that it matches a part of, and by one that it spells whole."""

    field: str  # a text field of `Server`; or ipv4 or ipv6, for any address of that family
    text: str


class ServerSearch(Struct, frozen=True, kw_only=True):
    """A server must meet every condition that is not None."""

    project_id: str | None = None
    deleted: bool | None = False
    phases: frozenset[Phase] | None = None
    # Of one in a live state, and not leaving: ACTIVE, PAUSED or UNKNOWN. Others pass.
    idle_statuses: tuple[str, ...] | None = None
    id: str | None = None
    user_id: str | None = None
    reservation_id: str | None = None
    name: str | None = None
    hostname: str | None = None
    patterns: tuple[Pattern, ...] = ()
    key_name: str | None = None
    locked: bool | None = None
    flavor_id: str | None = None
    image_id: str | None = None
    hosts: tuple[str, ...] | None = None
    zone: str | None = None
    default_zone: str = ""  # of the hosts that are in no other
    changed_since: float | None = None
    changed_before: float | None = None
    all_tags: tuple[str, ...] | None = None
    any_tag: tuple[str, ...] | None = None
    not_all_tags: tuple[str, ...] | None = None
    no_tag: tuple[str, ...] | None = None
    order: tuple[SortKey, ...] = ()  # ties go newest first
    after: Server | None = None
    expected: int  # how many the caller is likely to take
