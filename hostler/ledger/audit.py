"""The raw rows that an audit reads. It trusts no total and no query that the services use."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from hostler.ledger import schema
from hostler.ledger.session import Condition, Reader
from hostler.model.aggregates import HostLabels
from hostler.model.guest_specs import Nic
from hostler.model.guests import Power
from hostler.model.hosts import Inventory
from hostler.model.images import ImageStatus
from hostler.model.leases import Eviction, LeaseState, Terms
from hostler.model.servers import Fault, Move, Rebuild, Shelf, Snapshot, Spec, State, Task
from hostler.model.topology import Fit, HostUsage
from hostler.model.usage import Holding
from hostler.runtime import timeslice
from hostler.runtime.timeslice import PacedDict, PacedList


class HostRow(NamedTuple):
    name: str
    capacity_cpu_milli: int
    capacity_memory_mb: int
    capacity_disk_mb: int
    used_cpu_milli: int
    used_memory_mb: int
    used_disk_mb: int
    claims: int
    heard: bool
    cut_off: bool
    forced_down: bool
    inventory: Inventory
    held: HostUsage
    labels: HostLabels
    zone: str | None
    on_hold: bool | None = None


class ClaimRow(NamedTuple):
    server_id: str
    host: str
    cpu_milli: int
    memory_mb: int
    disk_mb: int
    fit: Fit | None = None
    resources: tuple[tuple[str, int], ...] | None = None


class GuestRow(NamedTuple):
    server_id: str
    host: str


class ServerRow(NamedTuple):
    id: str
    project_id: str
    user_id: str
    spec: Spec
    group_id: str | None
    state: State
    task: Task | None
    host: str | None
    holds_quota: bool
    task_started_at: float | None
    nics: tuple[Nic, ...]
    lease_id: str | None = None
    move: Move | None = None
    rebuild: Rebuild | None = None
    progressed_at: float | None = None
    launched_at: float | None = None
    holding: Holding | None = None
    shelf: Shelf | None = None
    snapshot: Snapshot | None = None
    extra_disk_mb: int | None = None


class LeaseRow(NamedTuple):
    id: str
    project_id: str
    state: LeaseState
    count: int  # type: ignore[assignment]
    terms: Terms
    created_at: float
    ends_at: float | None
    eviction: Eviction | None
    fault: Fault | None
    due_at: float | None
    closed_at: float | None


class BookingRow(NamedTuple):
    server_id: str
    host: str
    cpu_milli: int
    memory_mb: int
    disk_mb: int
    fit: Fit | None
    resources: tuple[tuple[str, int], ...] | None
    lease_id: str
    starts_at: float
    ends_at: float | None

    @property
    def claim(self) -> ClaimRow:
        return ClaimRow._make(self[: len(ClaimRow._fields)])


class AddressRow(NamedTuple):
    address: str
    server_id: str


class GroupRow(NamedTuple):
    id: str
    policy: str
    max_server_per_host: int | None
    scope: str


class QuotaRow(NamedTuple):
    project_id: str
    user_id: str
    resource: str
    amount: int


class ShelvedImageRow(NamedTuple):
    id: str
    status: ImageStatus
    shelf_of: str


class UnfinishedImageRow(NamedTuple):
    id: str
    status: ImageStatus
    project_id: str | None
    snapshot_of: str


class Rows(NamedTuple):
    hosts: Mapping[str, HostRow]
    servers: Mapping[str, ServerRow]  # of the deleted, only those that left something behind
    groups: Mapping[str, GroupRow]
    quota_usage: list[QuotaRow]
    claims: list[ClaimRow]
    guests: list[GuestRow]
    leftovers: list[GuestRow]
    addresses: list[AddressRow]
    memberships: list[tuple[str, dict[str, str]]]  # a host, and an aggregate's metadata
    leases: Mapping[str, LeaseRow]  # of the closed, only those that left something behind
    bookings: list[BookingRow]
    powers: Mapping[tuple[str, str], Power]  # of each guest, by its server and host
    shelved_images: Sequence[ShelvedImageRow] = ()
    unfinished_images: Sequence[UnfinishedImageRow] = ()


class UserGrantRow(NamedTuple):
    user_id: str
    project_id: str
    role: str


class GroupGrantRow(NamedTuple):
    group_id: str
    project_id: str
    role: str


class MemberRow(NamedTuple):
    group_id: str
    user_id: str


class CredentialRow(NamedTuple):
    id: str
    user_id: str
    project_id: str
    roles: tuple[str, ...]


class AccessRows(NamedTuple):
    group_ids: frozenset[str]  # of groups of users
    members: list[MemberRow]
    user_grants: list[UserGrantRow]
    group_grants: list[GroupGrantRow]
    credentials: list[CredentialRow]


R = TypeVar("R", bound=NamedTuple)

_STILL_MATTERS = sa.or_(
    schema.servers.c.state != State.DELETED,
    schema.servers.c.holds_quota,
    schema.servers.c.host.is_not(None),
    schema.servers.c.holding.is_not(None),
    schema.servers.c.id.in_(sa.select(schema.claims.c.server_id)),
    schema.servers.c.id.in_(sa.select(schema.guests.c.server_id)),
    schema.servers.c.id.in_(sa.select(schema.leftovers.c.server_id)),
)
_AWAITS_A_SNAPSHOT = schema.images.c.snapshot_of.is_not(None) & schema.images.c.shelf_of.is_(None)
_LEASE_MATTERS = sa.or_(
    schema.leases.c.closed_at.is_(None),
    schema.leases.c.id.in_(sa.select(schema.servers.c.lease_id).where(_STILL_MATTERS)),
    schema.leases.c.id.in_(sa.select(schema.bookings.c.lease_id)),
)


def read(db: Reader) -> Rows:
    """The rows agree with each other only if `db` is a snapshot.

    The long collections are paced, so that every check that walks them lets other threads run.
    """
    metadata = {row.id: row.metadata for row in db.execute(sa.select(schema.aggregates))}
    members = db.execute(sa.select(schema.aggregate_hosts)).all()
    guests = PacedList(timeslice.paced(db.execute(sa.select(schema.guests))))
    return Rows(
        hosts=PacedDict((row.name, row) for row in _fetch(db, schema.hosts, HostRow)),
        servers=PacedDict(
            (row.id, row) for row in _fetch(db, schema.servers, ServerRow, _STILL_MATTERS)
        ),
        groups={row.id: row for row in _fetch(db, schema.server_groups, GroupRow)},
        quota_usage=_fetch(db, schema.quota_usage, QuotaRow),
        claims=_fetch(db, schema.claims, ClaimRow),
        guests=PacedList(GuestRow(row.server_id, row.host) for row in guests),
        leftovers=_fetch(db, schema.leftovers, GuestRow),
        addresses=[
            AddressRow(fixed.ip_address, port.server_id)
            for port in db.execute(schema.networking.ports.select())
            for fixed in (port.fixed_ips if port.server_id else ())
        ],
        memberships=[(row.host, metadata.get(row.aggregate_id, {})) for row in members],
        leases={row.id: row for row in _fetch(db, schema.leases, LeaseRow, _LEASE_MATTERS)},
        bookings=_fetch(db, schema.bookings, BookingRow),
        powers={(row.server_id, row.host): row.power for row in guests},
        unfinished_images=_fetch(db, schema.images, UnfinishedImageRow, _AWAITS_A_SNAPSHOT),
        shelved_images=_fetch(
            db, schema.images, ShelvedImageRow, schema.images.c.shelf_of.is_not(None)
        ),
    )


def read_access(db: Reader) -> AccessRows:
    return AccessRows(
        frozenset(db.scalars(sa.select(schema.user_groups.c.id))),
        _fetch(db, schema.user_group_members, MemberRow),
        _fetch(db, schema.role_assignments, UserGrantRow),
        _fetch(db, schema.user_group_assignments, GroupGrantRow),
        _fetch(db, schema.application_credentials, CredentialRow),
    )


def _fetch(db: Reader, table: sa.Table, kind: type[R], *where: Condition) -> list[R]:
    query = sa.select(*table.c[*kind._fields]).where(*where)
    return PacedList(kind._make(row) for row in timeslice.paced(db.execute(query)))
