"""The tables. They change only by migration, and a test holds the two alike.

A table that stores a value of the model takes its columns from that value's fields, so a new field
needs a migration, and no line here.

There are no foreign keys: writers take turns, and each checks what it refers to.
"""

from collections.abc import Iterator
from enum import Enum, StrEnum, auto
from functools import partial
from types import NoneType
from typing import Any, get_args

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from hostler.ledger.columns import TABLE_OPTIONS, Choice, Id, LongText, Name, Packed, Serial, Time
from hostler.ledger.session import Change
from hostler.model import identity
from hostler.model.aggregates import Aggregate, HostLabels
from hostler.model.allocations import Allocation, Amounts
from hostler.model.application_credentials import AccessRule, ApplicationCredential
from hostler.model.decisions import Explanation
from hostler.model.flavors import Flavor
from hostler.model.guest_specs import Machine
from hostler.model.guests import Operation, Power
from hostler.model.hosts import Fence, Inventory, Role
from hostler.model.idempotency_keys import StoredReply
from hostler.model.identity import Attempts, Project, User
from hostler.model.images import Image, ImageFile, ImageStatus
from hostler.model.keypairs import KeyPair
from hostler.model.leases import Lease, Terms
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.plans import Goal, Plan
from hostler.model.recovery import Recovery
from hostler.model.server_groups import Group
from hostler.model.servers import ActionEvent, Move, Server, Spec
from hostler.model.topology import Fit, HostUsage
from hostler.model.usage import Holding

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)
_PLAIN = {str: Id, int: sa.Integer, float: sa.Double, bool: sa.Boolean}
_TEXTS = Packed(tuple[str, ...])
_SPEC = Packed(Spec, shared=True)
_HOLDING = Packed(Holding, shared=True)


class Mark(Enum):
    """What a column that names a server or an account means for its row when that goes."""

    KEEPS_SERVER = auto()  # it speaks of a guest that may still exist, so the purge must wait
    GOES_WITH_SERVER = auto()
    OUTLASTS_SERVER = auto()
    GOES_WITH_PROJECT = auto()
    GOES_WITH_USER = auto()


def _table(name: str, *parts: Any, **marks: Mark) -> sa.Table:
    return sa.Table(name, metadata, *parts, info=marks, **TABLE_OPTIONS)


_optional = partial(sa.Column, nullable=True)
_required = partial(sa.Column, nullable=False)
_key = partial(sa.Column, primary_key=True)


def _fields(value: type[Struct], key: str = "id", **columns: Any) -> Iterator[sa.Column[Any]]:
    """A column for each field. `columns` has the type, or the whole column, of those that differ.

    Text is an `Id`, a value of several parts is packed, and what may be None may be NULL.
    """
    for field in msgspec.structs.fields(value):
        nullable = NoneType in get_args(field.type)
        hint = get_args(field.type)[0] if nullable else field.type
        given = columns.get(field.name, _PLAIN.get(hint))
        if given is None:
            is_choice = isinstance(hint, type) and issubclass(hint, StrEnum)
            given = Choice(hint) if is_choice else Packed(hint)
        if field.name == key:
            given = _key(key, given)
        elif not isinstance(given, sa.Column):
            given = _optional(field.name, given, nullable=nullable)
        yield given


def _indexes(*columns: str) -> list[sa.Index]:
    return [sa.Index(None, column) for column in columns]


def _amounts(prefix: str) -> list[sa.Column[Any]]:
    return [_required(prefix + name, sa.BigInteger) for name in Amounts.__struct_fields__]


def _allocation() -> list[sa.Column[Any]]:
    """Each field of `Allocation` but its amounts is packed, and is NULL if it is empty."""
    packed = msgspec.structs.fields(Allocation)[1:]
    return [*_amounts(""), *(_optional(field.name, Packed(field.type)) for field in packed)]


def marked(mark: Mark) -> list[sa.Column[Any]]:
    tables = metadata.tables.values()
    return [table.c[name] for table in tables for name, its in table.info.items() if its is mark]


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
fences = _table("fences", *_fields(Fence, key="host", host=Name, note=LongText))

# A deleted aggregate keeps its row, with no name: SQLite would give its id out again.
aggregates = _table("aggregates", *_fields(Aggregate, name=_optional("name", Name, unique=True)))

aggregate_hosts = _table(
    "aggregate_hosts",
    _key("aggregate_id", sa.Integer, autoincrement=False),
    _key("host", Name, index=True),
)

claims = _table(
    "claims",
    _key("server_id", Id),
    _key("host", Name, index=True),
    *_allocation(),
    _optional("former_fit", Packed(Fit)),  # of a suspended server, which wakes on the same
    _optional("arrival", sa.BigInteger),  # its turn among the group's passed late checks
    server_id=Mark.KEEPS_SERVER,
)

# What hosts report, whether or not the ledger agrees.
guests = _table(
    "guests",
    _key("server_id", Id),
    _key("host", Name, index=True),
    _required("power", Choice(Power)),
    server_id=Mark.KEEPS_SERVER,
)

# Guests that a forced-down host must destroy if it returns.
leftovers = _table(
    "leftovers",
    _key("host", Name),
    _key("server_id", Id, index=True),
    _required("generation", sa.BigInteger),
    _required("verb", Choice(Operation)),
    _required("request_id", Id),
    server_id=Mark.KEEPS_SERVER,
)

servers = _table(
    "servers",
    *_fields(
        Server,
        name=Name,
        hostname=Name,
        spec=_SPEC,
        key_name=Name,
        admin_pass=LongText,
        extra_disk_mb=sa.BigInteger,
        host=Name,  # to search by host, go through `claims`
        generation=sa.BigInteger,
        machine=Packed(Machine, shared=True),
        locked_reason=Name,
        holding=_HOLDING,
    ),
    _required("deleted", sa.Boolean),  # lets a listing skip deleted rows by index
    *_indexes("group_id", "deleted_at"),
    sa.Index(None, "reservation_id"),  # to search by lease, go through this
    sa.Index(None, "deleted", "id"),
    sa.Index(None, "project_id", "deleted", "id"),
    sa.Index(None, "state", "project_id", "id"),
    sa.Index(None, "task_sent_at", "state"),
)
# A server has a `task_sent_at` exactly while it has a task, and that column has an index.
HAS_TASK = servers.c.task_sent_at >= 0

leases = _table(
    "leases",
    *_fields(Lease, name=Name, spec=_SPEC, terms=Packed(Terms, shared=True)),
    *_indexes("state", "due_at", "closed_at"),
    sa.Index(None, "project_id", "id"),
    sa.Index(None, "project_id", "closed_at"),
)

# Every move, for the list of migrations. An open one is on its server's row as well.
moves = _table(
    "moves",
    _key("id", Serial),
    _required("uuid", Id, unique=True),
    _required("server_id", Id, index=True),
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
    server_id=Mark.GOES_WITH_SERVER,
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
    _key("server_id", Id),
    _required("lease_id", Id, index=True),
    _required("host", Name, index=True),
    _required("starts_at", Time),
    _optional("ends_at", Time),
    *_allocation(),
    server_id=Mark.GOES_WITH_SERVER,
)

# The subject is a server, or a reservation for those of its servers that were refused together.
explanations = _table(
    "explanations",
    _key("subject", Id),
    _required("explanation", Packed(Explanation)),
    subject=Mark.GOES_WITH_SERVER,
)

config_drives = _table(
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
idempotency_keys = _table(
    "receipts",
    *_fields(StoredReply),
    *_indexes("created_at"),
    sa.Index(None, "project_id", "created_at"),
)

key_pairs = _table(
    "key_pairs",
    *_fields(KeyPair, name=Name, public_key=LongText),
    sa.UniqueConstraint("user_id", "name"),
    user_id=Mark.GOES_WITH_USER,
)

# The addresses that servers hold. The key leaves the network out, so that neither a renamed
# network nor ranges that overlap can give an address twice.
addresses = _table(
    "addresses",
    _key("number", Id),  # in 32 hexadecimal digits, which sort as addresses do
    _required("address", Id),
    _required("server_id", Id, index=True),
    server_id=Mark.KEEPS_SERVER,
)

# What hypervisors show for NICs that were given no address.
seen_addresses = _table(
    "seen_addresses",
    _key("server_id", Id),
    _key("mac", Id),
    _key("address", Id),
    server_id=Mark.GOES_WITH_SERVER,
)

# Where the next search for a MAC, or for an address of some range, begins.
cursors = _table(
    "cursors",
    _key("name", Id),
    _required("number", Id),
)

server_tags = _table(
    "server_tags",
    _key("server_id", Id),
    _key("tag", Name),
    server_id=Mark.GOES_WITH_SERVER,
)

events = _table(
    "events",
    _key("id", Serial),
    *_fields(ActionEvent, host=Name, failure=LongText, detail=LongText),
    *_indexes("server_id"),
    server_id=Mark.GOES_WITH_SERVER,
)

server_groups = _table(
    "server_groups",
    *_fields(Group, name=Name),
    *_indexes("project_id"),
    project_id=Mark.GOES_WITH_PROJECT,
)

flavors = _table(
    "flavors",
    *_fields(Flavor, id=Name, name=Name, description=LongText),
    sa.UniqueConstraint("name"),
)

flavor_access = _table(
    "flavor_access",
    _key("flavor_id", Name),
    _key("project_id", Id),
    project_id=Mark.GOES_WITH_PROJECT,
)

images = _table(
    "images",
    *_fields(Image, name=Name),
    *_indexes("name", "project_id"),
    sa.Index(None, "created_at", "id"),
)

# A row is written before its file is made, and removed after the file is.
image_files = _table(
    "image_files", *_fields(ImageFile, size=sa.BigInteger), *_indexes("image_id", "state")
)

# An empty project id holds the defaults that an admin has set for all projects, and an empty
# user id the limits of a whole project.
quota_limits = _table(
    "quota_limits",
    _key("project_id", Id),
    _key("user_id", Id),
    _key("name", Id),
    _required("value", sa.BigInteger),
    project_id=Mark.GOES_WITH_PROJECT,
    user_id=Mark.GOES_WITH_USER,
)

# A project's usage is the sum of its users'.
quota_usage = _table(
    "quota_usage",
    _key("project_id", Id),
    _key("user_id", Id),
    _key("resource", Id),  # a field of `Usage`
    _required("amount", sa.BigInteger),
)

# Closed periods of usage, each once for every month that it reaches into. They outlast their
# servers and their projects.
usage_records = _table(
    "usage_records",
    _key("id", Serial),
    _required("month", Id),
    _required("project_id", Id),
    _required("server_id", Id, index=True),
    _required("name", Name),
    _required("holding", _HOLDING),
    _required("started_at", Time),
    _required("ended_at", Time, index=True),
    sa.Index(
        "ix_usage_records_month", "month", "project_id", "server_id", "started_at", "ended_at"
    ),
    server_id=Mark.OUTLASTS_SERVER,
)

# The sums of those, which are never purged.
usage_totals = _table(
    "usage_totals",
    _key("month", Id),
    _key("project_id", Id, index=True),
    _required("seconds", Packed(dict[str, float])),  # by resource, times its amount
    _required("periods", sa.BigInteger),
)

projects = _table(
    "projects",
    *_fields(Project, name=Name, description=LongText, tags=_optional("tags", _TEXTS)),
    sa.UniqueConstraint("name"),
)

users = _table(
    "users",
    *_fields(User, name=Name, password_hash=Name, description=LongText, email=Name),
    sa.UniqueConstraint("name"),
)

# The built-in roles have no rows.
roles = _table("roles", *_fields(identity.Role, description=LongText), sa.UniqueConstraint("name"))

revoked_tokens = _table(
    "revoked_tokens",
    _key("audit_id", Id),
    _required("expires_at", Time, index=True),
)

# The id is a digest of the name that was tried, alone or with the client's address.
login_attempts = _table("login_attempts", *_fields(Attempts), *_indexes("expires_at"))

role_assignments = _table(
    "role_assignments",
    _key("user_id", Id),
    _key("project_id", Id),
    _key("role", Id),
    _required("id", sa.BigInteger),
    user_id=Mark.GOES_WITH_USER,
    project_id=Mark.GOES_WITH_PROJECT,
)

user_groups = _table(
    "user_groups",
    *_fields(identity.UserGroup, name=Name, description=LongText),
    sa.UniqueConstraint("name"),
)

user_group_members = _table(
    "user_group_members",
    _key("group_id", Id),
    _key("user_id", Id, index=True),
    _required("id", sa.BigInteger),
    user_id=Mark.GOES_WITH_USER,
)

user_group_assignments = _table(
    "user_group_assignments",
    _key("group_id", Id),
    _key("project_id", Id, index=True),
    _key("role", Id),
    _required("id", sa.BigInteger),
    project_id=Mark.GOES_WITH_PROJECT,
)

application_credentials = _table(
    "application_credentials",
    *_fields(ApplicationCredential, name=Name, secret_hash=Name, description=LongText),
    sa.UniqueConstraint("user_id", "name"),
    *_indexes("project_id", "expires_at"),
    user_id=Mark.GOES_WITH_USER,
    project_id=Mark.GOES_WITH_PROJECT,
)

access_rules = _table(
    "access_rules",
    *_fields(AccessRule, path=Name),
    *_indexes("user_id"),
    user_id=Mark.GOES_WITH_USER,
)


# By kind, the rows that keep their project from being deleted.
HOLD_DATA = {
    "server": (servers, servers.c.deleted == sa.false()),
    "image": (images, images.c.status != ImageStatus.DELETED),
}
