"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

LONG_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _table(name: str, *parts: Any) -> None:
    op.create_table(
        name,
        *parts,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_nopad_bin",
    )


def upgrade() -> None:
    _table(
        "counter",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("oldest_release", sa.String(64)),
    )
    _table(
        "changes",
        sa.Column("revision", SERIAL, primary_key=True, autoincrement=False),
        sa.Column("change", LONG_TEXT, nullable=False),
    )
    _table(
        "processes",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("uuid", sa.String(64), nullable=False),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("last_seen", sa.Double(), nullable=False),
        sa.Column("known_schema", sa.String(64)),
        sa.Column("heard", sa.Boolean(), nullable=False),
        sa.Column("identity", sa.String(64)),
        sa.Column("cell", sa.String(255)),
        sa.UniqueConstraint("role", "name", name="uq_processes_role_name"),
    )
    _table(
        "cells",
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("reached_at", sa.Double(), nullable=False),
    )
    _table(
        "hosts",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("uuid", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("agent", sa.String(255), nullable=False),
        sa.Column("agent_version", sa.String(64), nullable=False),
        sa.Column("identity", sa.String(64)),
        sa.Column("boot_id", sa.String(255)),
        sa.Column("registration", sa.BigInteger()),
        sa.Column("inventory", LONG_TEXT, nullable=False),
        sa.Column("capacity_cpu_milli", sa.BigInteger(), nullable=False),
        sa.Column("capacity_memory_mb", sa.BigInteger(), nullable=False),
        sa.Column("capacity_disk_mb", sa.BigInteger(), nullable=False),
        sa.Column("used_cpu_milli", sa.BigInteger(), nullable=False),
        sa.Column("used_memory_mb", sa.BigInteger(), nullable=False),
        sa.Column("used_disk_mb", sa.BigInteger(), nullable=False),
        sa.Column("held", LONG_TEXT, nullable=False),
        sa.Column("labels", LONG_TEXT, nullable=False),
        sa.Column("zone", sa.String(255)),
        sa.Column("claims", sa.Integer(), nullable=False),
        sa.Column("failed_builds", sa.Integer(), nullable=False),
        sa.Column("heard", sa.Boolean(), nullable=False),
        sa.Column("cell", sa.String(255), nullable=False),
        sa.Column("cut_off", sa.Boolean(), nullable=False),
        sa.Column("forced_down", sa.Boolean(), nullable=False),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("disabled_reason", sa.String(255)),
        sa.Column("on_hold", sa.Boolean()),
        sa.UniqueConstraint("name", name="uq_hosts_name"),
        sa.UniqueConstraint("uuid", name="uq_hosts_uuid"),
    )
    op.create_index("ix_hosts_agent", "hosts", ["agent"])
    op.create_index("ix_hosts_boot_id", "hosts", ["boot_id"])
    op.create_index("ix_hosts_zone", "hosts", ["zone"])
    _table(
        "fences",
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("next_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("fenced_at", sa.Double()),
        sa.Column("note", LONG_TEXT, nullable=False),
    )
    _table(
        "aggregates",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("uuid", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255)),
        sa.Column("metadata", LONG_TEXT, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double()),
        sa.UniqueConstraint("name", name="uq_aggregates_name"),
    )
    _table(
        "aggregate_hosts",
        sa.Column("aggregate_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("host", sa.String(255), primary_key=True),
    )
    op.create_index("ix_aggregate_hosts_host", "aggregate_hosts", ["host"])
    _table(
        "claims",
        sa.Column("server_id", sa.String(64), primary_key=True),
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("cpu_milli", sa.BigInteger(), nullable=False),
        sa.Column("memory_mb", sa.BigInteger(), nullable=False),
        sa.Column("disk_mb", sa.BigInteger(), nullable=False),
        sa.Column("fit", LONG_TEXT),
        sa.Column("resources", LONG_TEXT),
        sa.Column("arrival", sa.BigInteger()),
    )
    op.create_index("ix_claims_host", "claims", ["host"])
    _table(
        "guests",
        sa.Column("server_id", sa.String(64), primary_key=True),
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("power", sa.String(32), nullable=False),
    )
    op.create_index("ix_guests_host", "guests", ["host"])
    _table(
        "leftovers",
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("server_id", sa.String(64), primary_key=True),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("verb", sa.String(32), nullable=False),
        sa.Column("request_id", sa.String(64), nullable=False),
    )
    op.create_index("ix_leftovers_server_id", "leftovers", ["server_id"])
    _table(
        "servers",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("hostname", sa.String(255), nullable=False),
        sa.Column("labels", LONG_TEXT, nullable=False),
        sa.Column("spec", LONG_TEXT, nullable=False),
        sa.Column("group_id", sa.String(64)),
        sa.Column("lease_id", sa.String(64)),
        sa.Column("key_name", sa.String(255)),
        sa.Column("seed_id", sa.String(64)),
        sa.Column("nics", LONG_TEXT, nullable=False),
        sa.Column("reservation_id", sa.String(64), nullable=False),
        sa.Column("launch_index", sa.Integer(), nullable=False),
        sa.Column("min_count", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("task", sa.String(32)),
        sa.Column("power", sa.String(32)),
        sa.Column("host", sa.String(255)),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("request_id", sa.String(64), nullable=False),
        sa.Column("retry", LONG_TEXT),
        sa.Column("rebuild", LONG_TEXT),
        sa.Column("move", LONG_TEXT),
        sa.Column("unrestored", LONG_TEXT),
        sa.Column("machine", LONG_TEXT),
        sa.Column("locked_by", sa.String(32)),
        sa.Column("locked_reason", sa.String(255)),
        sa.Column("fault", LONG_TEXT),
        sa.Column("holds_quota", sa.Boolean(), nullable=False),
        sa.Column("task_started_at", sa.Double()),
        sa.Column("task_sent_at", sa.Double()),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("launched_at", sa.Double()),
        sa.Column("deleted_at", sa.Double()),
        sa.Column("deleted", sa.Boolean(), nullable=False),
    )
    op.create_index("ix_servers_deleted_at", "servers", ["deleted_at"])
    op.create_index("ix_servers_deleted_id", "servers", ["deleted", "id"])
    op.create_index("ix_servers_group_id", "servers", ["group_id"])
    op.create_index("ix_servers_project_id_deleted_id", "servers", ["project_id", "deleted", "id"])
    op.create_index("ix_servers_reservation_id", "servers", ["reservation_id"])
    op.create_index("ix_servers_state_project_id_id", "servers", ["state", "project_id", "id"])
    op.create_index("ix_servers_task_sent_at_state", "servers", ["task_sent_at", "state"])
    _table(
        "leases",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("reservation_id", sa.String(64), nullable=False),
        sa.Column("spec", LONG_TEXT, nullable=False),
        sa.Column("group_id", sa.String(64)),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("terms", LONG_TEXT, nullable=False),
        sa.Column("keeps_errors", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("remaining", sa.Double()),
        sa.Column("started_at", sa.Double()),
        sa.Column("ends_at", sa.Double()),
        sa.Column("eviction", LONG_TEXT),
        sa.Column("preemptions", sa.Integer(), nullable=False),
        sa.Column("first_since", sa.Double()),
        sa.Column("holds_until", sa.Double()),
        sa.Column("fault", LONG_TEXT),
        sa.Column("due_at", sa.Double()),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("closed_at", sa.Double()),
    )
    op.create_index("ix_leases_closed_at", "leases", ["closed_at"])
    op.create_index("ix_leases_due_at", "leases", ["due_at"])
    op.create_index("ix_leases_project_id_id", "leases", ["project_id", "id"])
    op.create_index("ix_leases_state", "leases", ["state"])
    _table(
        "moves",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("uuid", sa.String(64), nullable=False),
        sa.Column("server_id", sa.String(64), nullable=False),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("source", sa.String(255), nullable=False),
        sa.Column("destination", sa.String(255)),
        sa.Column("unit", sa.String(64)),
        sa.Column("plan_id", sa.String(64)),
        sa.Column("move", LONG_TEXT, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double()),
        sa.UniqueConstraint("uuid", name="uq_moves_uuid"),
    )
    op.create_index("ix_moves_destination", "moves", ["destination"])
    op.create_index("ix_moves_ended_at", "moves", ["ended_at"])
    op.create_index("ix_moves_plan_id", "moves", ["plan_id"])
    op.create_index("ix_moves_server_id", "moves", ["server_id"])
    op.create_index("ix_moves_source", "moves", ["source"])
    op.create_index("ix_moves_unit", "moves", ["unit"])
    _table(
        "plans",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("goal", sa.String(32), nullable=False),
        sa.Column("plan", LONG_TEXT, nullable=False),
        sa.Column("closed_at", sa.Double()),
    )
    op.create_index("ix_plans_closed_at", "plans", ["closed_at"])
    _table(
        "bookings",
        sa.Column("server_id", sa.String(64), primary_key=True),
        sa.Column("lease_id", sa.String(64), nullable=False),
        sa.Column("host", sa.String(255), nullable=False),
        sa.Column("starts_at", sa.Double(), nullable=False),
        sa.Column("ends_at", sa.Double()),
        sa.Column("cpu_milli", sa.BigInteger(), nullable=False),
        sa.Column("memory_mb", sa.BigInteger(), nullable=False),
        sa.Column("disk_mb", sa.BigInteger(), nullable=False),
        sa.Column("fit", LONG_TEXT),
        sa.Column("resources", LONG_TEXT),
    )
    op.create_index("ix_bookings_host", "bookings", ["host"])
    op.create_index("ix_bookings_lease_id", "bookings", ["lease_id"])
    _table(
        "explanations",
        sa.Column("subject", sa.String(64), primary_key=True),
        sa.Column("explanation", LONG_TEXT, nullable=False),
    )
    _table(
        "seeds",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("reservation_id", sa.String(64), nullable=False),
        sa.Column("public_key", LONG_TEXT),
        sa.Column("user_data", LONG_TEXT),
    )
    _table(
        "receipts",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("answer", LONG_TEXT, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_receipts_created_at", "receipts", ["created_at"])
    _table(
        "key_pairs",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("type", sa.String(32), nullable=False),
        sa.Column("public_key", LONG_TEXT, nullable=False),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.UniqueConstraint("user_id", "name", name="uq_key_pairs_user_id_name"),
    )
    _table(
        "addresses",
        sa.Column("number", sa.String(64), primary_key=True),
        sa.Column("address", sa.String(64), nullable=False),
        sa.Column("server_id", sa.String(64), nullable=False),
    )
    op.create_index("ix_addresses_server_id", "addresses", ["server_id"])
    _table(
        "seen_addresses",
        sa.Column("server_id", sa.String(64), primary_key=True),
        sa.Column("mac", sa.String(64), primary_key=True),
        sa.Column("address", sa.String(64), primary_key=True),
    )
    _table(
        "cursors",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("number", sa.String(64), nullable=False),
    )
    _table(
        "server_tags",
        sa.Column("server_id", sa.String(64), primary_key=True),
        sa.Column("tag", sa.String(255), primary_key=True),
    )
    _table(
        "events",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("server_id", sa.String(64), nullable=False),
        sa.Column("request_id", sa.String(64), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("action", sa.String(32)),
        sa.Column("user_id", sa.String(64)),
        sa.Column("project_id", sa.String(64)),
        sa.Column("step", sa.String(32)),
        sa.Column("host", sa.String(255)),
        sa.Column("finished_at", sa.Double()),
        sa.Column("failure", LONG_TEXT),
        sa.Column("detail", LONG_TEXT),
    )
    op.create_index("ix_events_server_id", "events", ["server_id"])
    _table(
        "server_groups",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("user_id", sa.String(64), nullable=False),
        sa.Column("policy", sa.String(32), nullable=False),
        sa.Column("max_server_per_host", sa.Integer()),
        sa.Column("scope", sa.String(32), nullable=False),
    )
    op.create_index("ix_server_groups_project_id", "server_groups", ["project_id"])
    _table(
        "flavors",
        sa.Column("id", sa.String(255), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("vcpus", sa.Integer(), nullable=False),
        sa.Column("memory_mb", sa.Integer(), nullable=False),
        sa.Column("root_gb", sa.Integer(), nullable=False),
        sa.Column("ephemeral_gb", sa.Integer(), nullable=False),
        sa.Column("swap_mb", sa.Integer(), nullable=False),
        sa.Column("cpu_milli", sa.Integer()),
        sa.Column("rxtx_factor", sa.Double(), nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("description", LONG_TEXT),
        sa.Column("extra_specs", LONG_TEXT, nullable=False),
        sa.UniqueConstraint("name", name="uq_flavors_name"),
    )
    _table(
        "flavor_access",
        sa.Column("flavor_id", sa.String(255), primary_key=True),
        sa.Column("project_id", sa.String(64), primary_key=True),
    )
    _table(
        "images",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(255)),
        sa.Column("project_id", sa.String(64)),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("protected", sa.Boolean(), nullable=False),
        sa.Column("hidden", sa.Boolean(), nullable=False),
        sa.Column("tags", LONG_TEXT, nullable=False),
        sa.Column("disk_format", sa.String(64)),
        sa.Column("container_format", sa.String(64)),
        sa.Column("min_disk_gb", sa.Integer(), nullable=False),
        sa.Column("min_memory_mb", sa.Integer(), nullable=False),
        sa.Column("properties", LONG_TEXT, nullable=False),
        sa.Column("data", LONG_TEXT),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double()),
    )
    _table(
        "image_files",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("image_id", sa.String(64), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("renewed_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_image_files_image_id", "image_files", ["image_id"])
    op.create_index("ix_image_files_state", "image_files", ["state"])
    _table(
        "quota_limits",
        sa.Column("project_id", sa.String(64), primary_key=True),
        sa.Column("user_id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("value", sa.BigInteger(), nullable=False),
    )
    _table(
        "quota_usage",
        sa.Column("project_id", sa.String(64), primary_key=True),
        sa.Column("user_id", sa.String(64), primary_key=True),
        sa.Column("instances", sa.BigInteger(), nullable=False),
        sa.Column("cores", sa.BigInteger(), nullable=False),
        sa.Column("ram", sa.BigInteger(), nullable=False),
    )
    _table(
        "projects",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("description", LONG_TEXT, nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.UniqueConstraint("name", name="uq_projects_name"),
    )
    _table(
        "users",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("password_hash", sa.String(255)),
        sa.Column("default_project_id", sa.String(64)),
        sa.Column("description", LONG_TEXT),
        sa.Column("email", sa.String(255)),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.UniqueConstraint("name", name="uq_users_name"),
    )
    _table(
        "roles",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("description", LONG_TEXT),
        sa.UniqueConstraint("name", name="uq_roles_name"),
    )
    _table(
        "revoked_tokens",
        sa.Column("audit_id", sa.String(64), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_revoked_tokens_expires_at", "revoked_tokens", ["expires_at"])
    _table(
        "login_attempts",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("failed_at", sa.Double(), nullable=False),
        sa.Column("succeeded_at", sa.Double()),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_login_attempts_expires_at", "login_attempts", ["expires_at"])
    _table(
        "role_assignments",
        sa.Column("user_id", sa.String(64), primary_key=True),
        sa.Column("project_id", sa.String(64), primary_key=True),
        sa.Column("role", sa.String(64), primary_key=True),
        sa.Column("id", sa.BigInteger(), nullable=False),
    )
    op.execute("DELETE FROM counter")  # 0.1.0 may have been interrupted after the next line
    op.execute("INSERT INTO counter (id, revision) VALUES (1, 0)")
