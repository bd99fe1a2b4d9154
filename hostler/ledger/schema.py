"""The tables. They change only by migration, and a test holds the two alike.

There are no foreign keys: writers take turns, and each checks what it refers to.
"""

from enum import Enum, auto
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from hostler.ledger.columns import TABLE_OPTIONS, Choice, Id, LongText, Name, Packed, Serial, Time
from hostler.ledger.session import Change
from hostler.model.aggregates import HostLabels
from hostler.model.allocations import Allocation, Amounts
from hostler.model.decisions import Explanation
from hostler.model.guest_specs import Machine, Nic
from hostler.model.guests import Operation, Power
from hostler.model.hosts import FenceState, Inventory, Role
from hostler.model.images import FileState, ImageData, ImageStatus
from hostler.model.keypairs import KeyType
from hostler.model.leases import Eviction, LeaseState, Terms
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.plans import Goal, Plan
from hostler.model.recovery import Recovery
from hostler.model.server_groups import GroupPolicy, Scope
from hostler.model.servers import (
    Action,
    Fault,
    Labels,
    Locker,
    Move,
    Rebuild,
    Retry,
    Spec,
    State,
    Task,
)
from hostler.model.topology import Fit, HostUsage

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


class Mark(Enum):
    """What a column that names a server or an account means for its row when that goes."""

    KEEPS_SERVER = auto()  # it speaks of a guest that may still exist, so the purge must wait
    GOES_WITH_SERVER = auto()
    GOES_WITH_PROJECT = auto()
    GOES_WITH_USER = auto()


def _table(name: str, *parts: Any) -> sa.Table:
    return sa.Table(name, metadata, *parts, **TABLE_OPTIONS)


def _optional(name: str, kind: Any, mark: Mark | None = None, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, info={"mark": mark}, **options)


_required = partial(_optional, nullable=False)
_key = partial(_optional, primary_key=True)


def _amounts(prefix: str) -> list[sa.Column[Any]]:
    return [_required(prefix + name, sa.BigInteger) for name in Amounts.__struct_fields__]


def _allocation() -> list[sa.Column[Any]]:
    """Each field of `Allocation` but its amounts is packed, and is NULL if it is empty."""
    packed = msgspec.structs.fields(Allocation)[1:]
    return [*_amounts(""), *(_optional(field.name, Packed(field.type)) for field in packed)]


def marked(mark: Mark) -> list[sa.Column[Any]]:
    return [c for table in metadata.tables.values() for c in table.c if mark in c.info.values()]


# One row, whose lock is the write lock.
counter = _table(
    "counter",
    _key("id", sa.Integer, autoincrement=False),
    _required("revision", sa.BigInteger),
    _optional("oldest_release", Id),  # the schema, where each writer sees it as it takes the lock
    _optional("began_at", Time),  # when it was last migrated, restored or found to be rewound
    _optional("purged_up_to", Time),  # no server that was made later has been purged
    _optional("recovery", Choice(Recovery)),  # until a repair has heard from every host
    _optional("writer_node", Name),  # of Galera
    _optional("written_at", Time),  # by that node
    _optional("signing_key", Id),  # see `hostler.ledger.backup.rewinds`
)

changes = _table(
    "changes",
    _key("revision", Serial, autoincrement=False),
    _required("change", Packed(Change)),
    _optional("committed_at", Time),  # tells it from a lost commit of the same revision
)

# A row for each conductor's and scheduler's process, while it runs.
controllers = _table(
    "controllers",
    _key("id", Id),
    _required("role", Choice(Role)),
    _required("name", Name),
    _required("last_seen", Time),
)

processes = _table(
    "processes",
    _key("id", sa.Integer),
    _required("uuid", Id),
    _required("role", Choice(Role)),
    _required("name", Name),
    _required("last_seen", Time),
    _required("heard", sa.Boolean),
    _optional("identity", Id),  # of the agent that holds the name
    _optional("cell", Name),  # in which an agent last registered a host
    sa.UniqueConstraint("role", "name"),
)

cells = _table(
    "cells",
    _key("name", Name),
    _required("reached_at", Time),  # by any conductor
)

hosts = _table(
    "hosts",
    _key("id", sa.Integer),
    _required("uuid", Id, unique=True),
    _required("name", Name, unique=True),
    _required("agent", Name, index=True),
    _required("agent_version", Id),
    _optional("identity", Id),  # of the agent that holds the name
    _optional("boot_id", Name, index=True),  # none once it has been forced down
    _optional("registration", sa.BigInteger),  # the serial of the latest
    _required("inventory", Packed(Inventory, shared=True)),
    *_amounts("capacity_"),
    *_amounts("used_"),
    _required("held", Packed(HostUsage, shared=True)),
    _required("labels", Packed(HostLabels, shared=True)),  # a copy, from its aggregates
    _optional("zone", Name, index=True),  # a copy of `Host.zone`, to search by
    _optional("storage", Name, index=True),  # likewise, of its inventory's
    _required("claims", sa.Integer),
    _required("failed_builds", sa.Integer),
    _required("heard", sa.Boolean),
    _required("cell", Name),
    _required("cut_off", sa.Boolean),
    _required("forced_down", sa.Boolean),
    _required("disabled", sa.Boolean),
    _optional("disabled_reason", Name),
    _optional("on_hold", sa.Boolean),  # until a repair has accounted for its guests
)

# A row lasts while its host is silent, and for a while after it was fenced.
fences = _table(
    "fences",
    _key("host", Name),
    _required("state", Choice(FenceState)),
    _required("next_at", Time),
    _required("attempts", sa.Integer),
    _optional("fenced_at", Time),
    _required("note", LongText),
)

# A deleted aggregate keeps its row, with no name: SQLite would give its id out again.
aggregates = _table(
    "aggregates",
    _key("id", sa.Integer),
    _required("uuid", Id),
    _optional("name", Name, unique=True),
    _required("metadata", Packed(dict[str, str])),
    _required("created_at", Time),
    _optional("updated_at", Time),
)

aggregate_hosts = _table(
    "aggregate_hosts",
    _key("aggregate_id", sa.Integer, autoincrement=False),
    _key("host", Name),
    sa.Index(None, "host"),
)

claims = _table(
    "claims",
    _key("server_id", Id, Mark.KEEPS_SERVER),
    _key("host", Name),
    *_allocation(),
    _optional("former_fit", Packed(Fit)),  # of a suspended server, which wakes on the same
    _optional("arrival", sa.BigInteger),  # its turn among the group's passed late checks
    sa.Index(None, "host"),
)

# What hosts report, whether or not the ledger agrees.
guests = _table(
    "guests",
    _key("server_id", Id, Mark.KEEPS_SERVER),
    _key("host", Name),
    _required("power", Choice(Power)),
    sa.Index(None, "host"),
)

# Guests that a forced-down host must destroy if it returns.
leftovers = _table(
    "leftovers",
    _key("host", Name),
    _key("server_id", Id, Mark.KEEPS_SERVER),
    _required("generation", sa.BigInteger),
    _required("verb", Choice(Operation)),
    _required("request_id", Id),
    sa.Index(None, "server_id"),
)

servers = _table(
    "servers",
    _key("id", Id),
    _required("project_id", Id),
    _required("user_id", Id),
    _required("name", Name),
    _required("hostname", Name),
    _required("labels", Packed(Labels)),
    _required("spec", Packed(Spec, shared=True)),
    _optional("group_id", Id, index=True),
    _optional("lease_id", Id),  # to search by lease, go through its reservation
    _optional("key_name", Name),
    _optional("seed_id", Id),
    _required("nics", Packed(tuple[Nic, ...])),
    _required("reservation_id", Id, index=True),
    _required("launch_index", sa.Integer),
    _required("min_count", sa.Integer),
    _required("created_at", Time),
    _required("state", Choice(State)),
    _optional("task", Choice(Task)),
    _optional("power", Choice(Power)),
    _optional("host", Name),  # to search by host, go through `claims`
    _required("generation", sa.BigInteger),
    _required("request_id", Id),
    _optional("retry", Packed(Retry)),
    _optional("rebuild", Packed(Rebuild)),
    _optional("move", Packed(Move)),
    _optional("unrestored", Packed(Move)),
    _optional("machine", Packed(Machine, shared=True)),
    _optional("start_on_wake", sa.Boolean),
    _optional("locked_by", Choice(Locker)),
    _optional("locked_reason", Name),
    _optional("fault", Packed(Fault)),
    _required("holds_quota", sa.Boolean),
    _optional("task_started_at", Time),
    _optional("task_sent_at", Time),
    _optional("progressed_at", Time),
    _required("updated_at", Time),
    _optional("launched_at", Time),
    _optional("deleted_at", Time, index=True),
    _required("deleted", sa.Boolean),  # lets a listing skip deleted rows by index
    sa.Index(None, "deleted", "id"),
    sa.Index(None, "project_id", "deleted", "id"),
    sa.Index(None, "state", "project_id", "id"),
    sa.Index(None, "task_sent_at", "state"),
)

leases = _table(
    "leases",
    _key("id", Id),
    _required("project_id", Id),
    _required("user_id", Id),
    _required("name", Name),
    _required("reservation_id", Id),
    _required("spec", Packed(Spec, shared=True)),
    _optional("group_id", Id),
    _required("count", sa.Integer),
    _required("terms", Packed(Terms, shared=True)),
    _required("keeps_errors", sa.Boolean),
    _required("created_at", Time),
    _required("state", Choice(LeaseState), index=True),
    _optional("remaining", sa.Double),
    _optional("started_at", Time),
    _optional("ends_at", Time),
    _optional("eviction", Packed(Eviction)),
    _required("preemptions", sa.Integer),
    _optional("first_since", Time),
    _optional("holds_until", Time),
    _optional("fault", Packed(Fault)),
    _optional("due_at", Time, index=True),
    _required("updated_at", Time),
    _optional("closed_at", Time, index=True),
    sa.Index(None, "project_id", "id"),
    sa.Index(None, "project_id", "closed_at"),
)

# Every move, for the list of migrations. An open one is on its server's row as well.
moves = _table(
    "moves",
    _key("id", Serial),
    _required("uuid", Id, unique=True),
    _required("server_id", Id, Mark.GOES_WITH_SERVER, index=True),
    _required("project_id", Id),
    _required("user_id", Id),
    _required("kind", Choice(MoveKind)),
    _required("status", Choice(MoveStatus)),
    _required("source", Name, index=True),
    _optional("destination", Name, index=True),
    _optional("unit", Id, index=True),
    _optional("plan_id", Id, index=True),
    _required("move", Packed(Move)),
    _required("created_at", Time),
    _required("updated_at", Time),
    _optional("ended_at", Time, index=True),
)

plans = _table(
    "plans",
    _key("id", Id),
    _required("goal", Choice(Goal)),
    _required("plan", Packed(Plan)),
    _optional("closed_at", Time, index=True),
)

bookings = _table(
    "bookings",
    _key("server_id", Id, Mark.GOES_WITH_SERVER),
    _required("lease_id", Id, index=True),
    _required("host", Name, index=True),
    _required("starts_at", Time),
    _optional("ends_at", Time),
    *_allocation(),
)

# The subject is a server, or a reservation for those of its servers that were refused together.
explanations = _table(
    "explanations",
    _key("subject", Id, Mark.GOES_WITH_SERVER),
    _required("explanation", Packed(Explanation)),
)

seeds = _table(
    "seeds",
    _key("id", Id),
    _required("reservation_id", Id),
    _optional("public_key", LongText),
    _optional("user_data", Packed(bytes)),
)

# Large metadata that the servers of one create began with, so that it is written only once.
shared_metadata = _table(
    "shared_metadata",
    _key("reservation_id", Id),
    _required("metadata", Packed(dict[str, str])),
)

# What was answered to requests that bore an idempotency key.
receipts = _table(
    "receipts",
    _key("id", Id),
    _required("fingerprint", Id),
    _required("answer", Packed(dict[str, str])),
    _required("created_at", Time, index=True),
    _optional("project_id", Id),
    sa.Index(None, "project_id", "created_at"),
)

key_pairs = _table(
    "key_pairs",
    _key("id", sa.Integer),
    _required("user_id", Id, Mark.GOES_WITH_USER),
    _required("name", Name),
    _required("type", Choice(KeyType)),
    _required("public_key", LongText),
    _required("fingerprint", Id),
    _required("created_at", Time),
    sa.UniqueConstraint("user_id", "name"),
)

# The addresses that servers hold. The key leaves the network out, so that neither a renamed
# network nor ranges that overlap can give an address twice.
addresses = _table(
    "addresses",
    _key("number", Id),  # in 32 hexadecimal digits, which sort as addresses do
    _required("address", Id),
    _required("server_id", Id, Mark.KEEPS_SERVER, index=True),
)

# What hypervisors show for NICs that were given no address.
seen_addresses = _table(
    "seen_addresses",
    _key("server_id", Id, Mark.GOES_WITH_SERVER),
    _key("mac", Id),
    _key("address", Id),
)

# Where the next search for a MAC, or for an address of some range, begins.
cursors = _table(
    "cursors",
    _key("name", Id),
    _required("number", Id),
)

server_tags = _table(
    "server_tags",
    _key("server_id", Id, Mark.GOES_WITH_SERVER),
    _key("tag", Name),
)

events = _table(
    "events",
    _key("id", Serial),
    _required("server_id", Id, Mark.GOES_WITH_SERVER, index=True),
    _required("request_id", Id),
    _required("started_at", Time),
    _optional("action", Choice(Action)),
    _optional("user_id", Id),
    _optional("project_id", Id),
    _optional("step", Choice(Task)),
    _optional("host", Name),
    _optional("finished_at", Time),
    _optional("failure", LongText),
    _optional("detail", LongText),
)

server_groups = _table(
    "server_groups",
    _key("id", Id),
    _required("name", Name),
    _required("project_id", Id, Mark.GOES_WITH_PROJECT, index=True),
    _required("user_id", Id),
    _required("policy", Choice(GroupPolicy)),
    _optional("max_server_per_host", sa.Integer),
    _required("scope", Choice(Scope)),
)

flavors = _table(
    "flavors",
    _key("id", Name),
    _required("name", Name, unique=True),
    _required("vcpus", sa.Integer),
    _required("memory_mb", sa.Integer),
    _required("root_gb", sa.Integer),
    _required("ephemeral_gb", sa.Integer),
    _required("swap_mb", sa.Integer),
    _optional("cpu_milli", sa.Integer),
    _required("rxtx_factor", sa.Double),
    _required("public", sa.Boolean),
    _optional("description", LongText),
    _required("extra_specs", Packed(dict[str, str])),
)

flavor_access = _table(
    "flavor_access",
    _key("flavor_id", Name),
    _key("project_id", Id, Mark.GOES_WITH_PROJECT),
)

images = _table(
    "images",
    _key("id", Id),
    _optional("name", Name, index=True),
    _optional("project_id", Id, index=True),
    _required("public", sa.Boolean),
    _required("status", Choice(ImageStatus)),
    _required("protected", sa.Boolean),
    _required("hidden", sa.Boolean),
    _required("tags", Packed(tuple[str, ...])),
    _optional("disk_format", Id),
    _optional("container_format", Id),
    _required("min_disk_gb", sa.Integer),
    _required("min_memory_mb", sa.Integer),
    _required("properties", Packed(dict[str, str])),
    _optional("data", Packed(ImageData)),
    _required("created_at", Time),
    _optional("updated_at", Time),
    sa.Index(None, "created_at", "id"),
)

# A row is written before its file is made, and removed after the file is.
image_files = _table(
    "image_files",
    _key("id", Id),
    _required("image_id", Id, index=True),
    _required("state", Choice(FileState), index=True),
    _required("size", sa.BigInteger),  # until it is whole, the most that it may come to
    _required("renewed_at", Time),
)

# An empty project id holds the defaults that an admin has set for all projects, and an empty
# user id the limits of a whole project.
quota_limits = _table(
    "quota_limits",
    _key("project_id", Id, Mark.GOES_WITH_PROJECT),
    _key("user_id", Id, Mark.GOES_WITH_USER),
    _key("name", Id),
    _required("value", sa.BigInteger),
)

# A project's usage is the sum of its users'.
quota_usage = _table(
    "quota_usage",
    _key("project_id", Id),
    _key("user_id", Id),
    _key("resource", Id),  # a field of `Usage`
    _required("amount", sa.BigInteger),
)

projects = _table(
    "projects",
    _key("id", Id),
    _required("name", Name, unique=True),
    _required("description", LongText),
    _required("enabled", sa.Boolean),
    _required("epoch", sa.Integer),
)

users = _table(
    "users",
    _key("id", Id),
    _required("name", Name, unique=True),
    _optional("password_hash", Name),
    _optional("default_project_id", Id),
    _optional("description", LongText),
    _optional("email", Name),
    _required("enabled", sa.Boolean),
    _required("epoch", sa.Integer),
)

# The built-in roles have no rows.
roles = _table(
    "roles",
    _key("id", Id),
    _required("name", Id, unique=True),
    _optional("description", LongText),
)

revoked_tokens = _table(
    "revoked_tokens",
    _key("audit_id", Id),
    _required("expires_at", Time, index=True),
)

# The id is a digest of the name that was tried, alone or with the client's address.
login_attempts = _table(
    "login_attempts",
    _key("id", Id),
    _required("failures", sa.Integer),
    _required("failed_at", Time),
    _optional("succeeded_at", Time),
    _required("expires_at", Time, index=True),
)

role_assignments = _table(
    "role_assignments",
    _key("user_id", Id, Mark.GOES_WITH_USER),
    _key("project_id", Id, Mark.GOES_WITH_PROJECT),
    _key("role", Id),
    _required("id", sa.BigInteger),
)


# By kind, the rows that keep their project from being deleted.
HOLD_DATA = {
    "server": (servers, servers.c.deleted == sa.false()),
    "image": (images, images.c.status != ImageStatus.DELETED),
}
