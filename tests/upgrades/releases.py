"""What each release left behind: a ledger, an agent's journal, and their messages."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest import mock

import sqlalchemy as sa

from hostler.ledger.engine import open_database
from hostler.ledger.migrations import migrate

FOLDER = Path(__file__).with_name("fixtures")
RELEASES = sorted(FOLDER.glob("*/"), key=lambda path: [int(n) for n in path.name.split(".")[:3]])
IDENTITY = "recorded-agent"

# Each server's status and task, as the fixture has them.
SERVERS = {
    "web": ("ACTIVE", None),
    "pinned": ("ACTIVE", None),
    "stopped": ("SHUTOFF", None),
    "died": ("SHUTOFF", None),
    "refused": ("ERROR", None),
    "unconfirmed": ("VERIFY_RESIZE", None),
    "moving": ("MIGRATING", "migrating"),
    "deleting": ("ACTIVE", "deleting"),
    "building": ("BUILD", "spawning"),
    "waiting": ("BUILD", "scheduling"),
}
MOVES = ["preparing", "finished", "completed", "confirmed", "reverted"]  # newest first
# The admin's leases, each with its state.
LEASES = {
    "suspended": "suspended",
    "ended": "ended",
    "running": "running",
    "queued": "queued",
    "reserved": "reserved",
}


def as_the_recorded_agent():
    """A real identity follows from the machine's."""
    return mock.patch("compute_agent.service.identity_of", lambda _: IDENTITY)


def messages(release, method=None):
    recorded = map(json.loads, (release / "messages.jsonl").read_text().splitlines())
    return [message for message in recorded if method in (None, message["method"])]


def write_ledger(release, path):
    """Returns the URL of an SQLite file that is as the release left it."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript((release / "ledger.sql").read_text())
    return f"sqlite:///{path}"


def copy_ledger(source_url, target_url):
    """Give an empty database the source's schema, by that schema's migrations, and its rows."""
    with (
        closing(open_database(source_url)) as source,
        closing(open_database(target_url)) as target,
        source.connect() as reader,
        target.writing() as writer,
    ):
        tables = sa.MetaData()
        tables.reflect(reader)
        migrate.run_migrations(writer, reader.scalar(tables.tables["alembic_version"].select()))
        for table in tables.tables.values():
            writer.execute(table.delete())
            if rows := reader.execute(table.select()).mappings().all():
                writer.execute(table.insert(), rows)
                if writer.dialect.name == "postgresql" and isinstance(rows[0].get("id"), int):
                    sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                    writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
