"""From the schema of 0.1.0 to that of 0.2.0."""

import calendar
import json
import math
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"

_LONG_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")


def upgrade() -> None:
    op.drop_column("processes", "known_schema")
    _prepare_for_failover()
    _index_hosts_by_storage()
    op.add_column("servers", sa.Column("progressed_at", sa.Double()))
    # What a preempted guest wakes with.
    op.add_column("claims", sa.Column("former_fit", _LONG_TEXT))
    op.add_column("servers", sa.Column("start_on_wake", sa.Boolean()))
    op.add_column("images", sa.Column("sharing", sa.String(32)))
    op.add_column("images", sa.Column("members", _LONG_TEXT))
    op.create_index("ix_images_name", "images", ["name"])
    op.create_index("ix_images_project_id", "images", ["project_id"])
    op.create_index("ix_images_created_at_id", "images", ["created_at", "id"])
    _create_table(
        "shared_metadata",
        sa.Column("reservation_id", sa.String(64), primary_key=True),
        sa.Column("metadata", _LONG_TEXT, nullable=False),
    )
    # For the limits on each project.
    op.add_column("receipts", sa.Column("project_id", sa.String(64)))
    op.create_index("ix_receipts_project_id_created_at", "receipts", ["project_id", "created_at"])
    op.create_index("ix_leases_project_id_closed_at", "leases", ["project_id", "closed_at"])
    _build_in_role("manager")
    _build_in_role("service")
    _store_usage_by_resource()
    _add_what_server_actions_keep()
    _prepare_for_snapshots()
    _count_disks()
    _record_usage()
    _tag_projects()
    _add_user_groups()
    _add_application_credentials()
    _add_shelves()


def _create_table(name: str, *columns: sa.Column[Any] | sa.Constraint) -> sa.Table:
    return op.create_table(
        name,
        *columns,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_nopad_bin",
    )


def _prepare_for_failover() -> None:
    op.add_column("counter", sa.Column("began_at", sa.Double()))
    op.add_column("counter", sa.Column("purged_up_to", sa.Double()))
    op.add_column("counter", sa.Column("recovery", sa.String(32)))
    op.add_column("counter", sa.Column("writer_node", sa.String(255)))
    op.add_column("counter", sa.Column("written_at", sa.Double()))
    op.add_column("counter", sa.Column("signing_key", sa.String(64)))
    counter = sa.table("counter", sa.column("began_at"), sa.column("signing_key"))
    op.execute(counter.update().values(began_at=time.time(), signing_key=secrets.token_hex(16)))
    op.add_column("changes", sa.Column("committed_at", sa.Double()))
    _create_table(
        "controllers",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("last_seen", sa.Double(), nullable=False),
    )


def _index_hosts_by_storage() -> None:
    op.add_column("hosts", sa.Column("storage", sa.String(255)))
    op.create_index("ix_hosts_storage", "hosts", ["storage"])
    hosts = sa.table("hosts", *map(sa.column, ("name", "inventory", "storage")))
    for name, inventory in op.get_bind().execute(sa.select(*hosts.c["name", "inventory"])).all():
        if storage := json.loads(inventory).get("storage"):
            op.execute(hosts.update().where(hosts.c.name == name).values(storage=storage))


def _build_in_role(name: str) -> None:
    """It takes the place of an operator's role of that name, which policy could not tell apart."""
    roles = sa.table("roles", sa.column("name"))
    grants = sa.table("role_assignments", sa.column("role"))
    op.execute(roles.delete().where(sa.func.lower(roles.c.name) == name))
    granted = sa.func.lower(grants.c.role) == name
    op.execute(grants.update().where(granted).values(role=name))


def _store_usage_by_resource() -> None:
    resources = ("instances", "cores", "ram")
    old = sa.table("quota_usage", *map(sa.column, ("project_id", "user_id", *resources)))
    new = _create_table(
        "quota_usage_by_resource",
        sa.Column("project_id", sa.String(64), primary_key=True),
        sa.Column("user_id", sa.String(64), primary_key=True),
        sa.Column("resource", sa.String(64), primary_key=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
    )
    for name in resources:
        amounts = sa.select(old.c.project_id, old.c.user_id, sa.literal(name), old.c[name])
        op.execute(new.insert().from_select(new.c.keys(), amounts))
    op.drop_table(old.name)
    op.rename_table(new.name, old.name)


def _add_what_server_actions_keep() -> None:
    op.add_column("servers", sa.Column("admin_pass", _LONG_TEXT))
    op.add_column("servers", sa.Column("rescue", _LONG_TEXT))
    op.add_column("servers", sa.Column("extra_disk_mb", sa.BigInteger()))


def _prepare_for_snapshots() -> None:
    op.add_column("servers", sa.Column("snapshot", _LONG_TEXT))
    op.add_column("images", sa.Column("snapshot_of", sa.String(64)))


def _servers(*columns: str) -> Iterator[list[Any]]:
    """These columns of every server, a page at a time."""
    servers = sa.table("servers", *map(sa.column, ("id", *columns)))
    query, last = sa.select(servers).order_by(servers.c.id).limit(2000), ""
    while page := op.get_bind().execute(query.where(servers.c.id > last)).all():
        yield list(page)
        last = page[-1].id


def _count_disks() -> None:
    """For the quota `disk`. A server that is being resized counts with the larger flavor."""
    used: Counter[tuple[str, str]] = Counter()
    for page in _servers("project_id", "user_id", "holds_quota", "spec", "move"):
        for server in (each for each in page if each.holds_quota):
            move = json.loads(server.move or "null")
            specs = (move["former"], move["wanted"]) if move else (json.loads(server.spec),)
            used[server.project_id, server.user_id] += max(
                size["root_gb"]
                + size.get("ephemeral_gb", 0)
                + math.ceil(size.get("swap_mb", 0) / 1024)
                for size in (spec["flavor"] for spec in specs)
            )
    usage = sa.table(
        "quota_usage", *map(sa.column, ("project_id", "user_id", "resource", "amount"))
    )
    rows = [
        {"project_id": project_id, "user_id": user_id, "resource": "disk", "amount": amount}
        for (project_id, user_id), amount in used.items()
    ]
    op.bulk_insert(usage, rows)


def _record_usage() -> None:
    """Each server counts from its launch, with what it holds now or held last."""
    op.add_column("servers", sa.Column("holding", _LONG_TEXT))
    op.add_column("servers", sa.Column("holding_since", sa.Double()))
    records = _create_table(
        "usage_records",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(
            sa.Column(n, sa.String(64), nullable=False)
            for n in ("month", "project_id", "server_id")
        ),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("holding", _LONG_TEXT, nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("started_at", "ended_at")),
    )
    op.create_index("ix_usage_records_server_id", records.name, ["server_id"])
    op.create_index("ix_usage_records_ended_at", records.name, ["ended_at"])
    by_month = ["month", "project_id", "server_id", "started_at", "ended_at"]
    op.create_index("ix_usage_records_month", records.name, by_month)
    totals = _create_table(
        "usage_totals",
        *(sa.Column(name, sa.String(64), primary_key=True) for name in ("month", "project_id")),
        sa.Column("seconds", _LONG_TEXT, nullable=False),
        sa.Column("periods", sa.BigInteger(), nullable=False),
    )
    op.create_index("ix_usage_totals_project_id", totals.name, ["project_id"])

    servers = sa.table("servers", *map(sa.column, ("id", "holding", "holding_since")))
    begin = servers.update().where(servers.c.id == sa.bindparam("server"))
    seconds: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    periods: Counter[tuple[str, str]] = Counter()
    times = ("launched_at", "deleted_at", "updated_at")
    for page in _servers("project_id", "name", "spec", "state", "host", *times):
        begun, closed = [], []
        for server in (each for each in page if each.launched_at is not None):
            if not (holding := _holding(json.loads(server.spec), server.state))["resources"]:
                continue
            text, start = json.dumps(holding, separators=(",", ":")), server.launched_at
            if server.host:
                begun.append({"server": server.id, "holding": text, "holding_since": start})
                continue
            end = server.deleted_at or server.updated_at
            row = {"server_id": server.id, "project_id": server.project_id, "name": server.name}
            row |= {"holding": text, "started_at": start, "ended_at": end}
            for month, length in _months(start, end):
                closed.append(row | {"month": month})
                held = {name: amount * length for name, amount in holding["resources"].items()}
                seconds[month, server.project_id].update(held)
                periods[month, server.project_id] += 1
        for statement, rows in ((begin, begun), (records.insert(), closed)):
            if rows:
                op.get_bind().execute(statement, rows)
    sums = [(*key, json.dumps(seconds[key]), count) for key, count in periods.items()]
    op.bulk_insert(totals, [dict(zip(totals.c.keys(), row, strict=True)) for row in sums])


def _holding(spec: dict[str, Any], state: str) -> dict[str, Any]:
    flavor, held = spec["flavor"], {}
    if state != "suspended":
        held = {"instances": 1, "vcpus": flavor["vcpus"], "memory_mb": flavor["memory_mb"]}
        held.update(spec.get("needs", {}).get("resources", ()))
    held["disk_gb"] = flavor["root_gb"] + flavor.get("ephemeral_gb", 0)
    held["swap_mb"] = flavor.get("swap_mb", 0)
    return {"flavor": flavor["name"], "resources": {name: n for name, n in held.items() if n}}


def _months(start: float, end: float) -> Iterator[tuple[str, float]]:
    """Each month of UTC between the two, with its seconds between them."""
    while start < end:
        year, month = time.gmtime(start)[:2]
        following = calendar.timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))
        yield f"{year:04}-{month:02}", min(end, following) - start
        start = following


def _tag_projects() -> None:
    op.add_column("projects", sa.Column("tags", _LONG_TEXT))
    op.execute(sa.table("projects", sa.column("tags")).update().values(tags="[]"))


def _add_user_groups() -> None:
    _create_table(
        "user_groups",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("description", _LONG_TEXT, nullable=False),
        sa.UniqueConstraint("name", name="uq_user_groups_name"),
    )
    for table, keys in (
        ("user_group_members", ("group_id", "user_id")),
        ("user_group_assignments", ("group_id", "project_id", "role")),
    ):
        _create_table(
            table,
            *(sa.Column(key, sa.String(64), primary_key=True) for key in keys),
            sa.Column("id", sa.BigInteger(), nullable=False),
        )
        op.create_index(f"ix_{table}_{keys[1]}", table, [keys[1]])


def _add_application_credentials() -> None:
    _create_table(
        "application_credentials",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("roles", _LONG_TEXT, nullable=False),
        sa.Column("secret_hash", sa.String(255), nullable=False),
        sa.Column("description", _LONG_TEXT),
        sa.Column("expires_at", sa.Double()),
        sa.Column("unrestricted", sa.Boolean(), nullable=False),
        sa.Column("access_rule_ids", _LONG_TEXT, nullable=False),
        sa.UniqueConstraint("user_id", "name", name="uq_application_credentials_user_id_name"),
    )
    for column in "project_id", "expires_at":
        op.create_index(f"ix_application_credentials_{column}", "application_credentials", [column])
    _create_table(
        "access_rules",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("service", sa.String(64), nullable=False),
        sa.Column("method", sa.String(64), nullable=False),
        sa.Column("path", sa.String(255), nullable=False),
    )
    op.create_index("ix_access_rules_user_id", "access_rules", ["user_id"])


def _add_shelves() -> None:
    op.add_column("servers", sa.Column("shelf", _LONG_TEXT))
    op.add_column("images", sa.Column("shelf_of", sa.String(64)))
