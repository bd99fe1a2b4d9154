"""Bringing a database to the schema that this release uses."""

import threading
import time
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from hostler.ledger import version
from hostler.ledger.database import open_database
from hostler.ledger.schema import counter, processes
from hostler.ledger.session import Reader
from hostler.model.errors import ConfigError, Conflict
from hostler.model.hosts import Role

_MOST_NAMED = 5
_ALEMBIC = threading.Lock()  # it keeps the migration in hand in a global


def alembic_config() -> Config:
    config = Config()
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def earlier_schemas() -> set[str]:
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    return {script.revision for script in scripts} - {version.SCHEMA_VERSION}


def upgrade(connection: str, down_time: float = 60.0) -> str:
    """Create or migrate the ledger, and return its schema.

    A service counts as running if it has reported in the last `down_time` seconds.
    """
    database = open_database(connection)
    try:
        with database.writing() as open_connection:
            db = Reader(open_connection)
            schema = version.schema_of(db)
            if reason := version.too_new(schema):
                raise ConfigError(f"The ledger at {database.label} {reason}")
            stamp = counter.update().values(oldest_release=version.SCHEMA_VERSION)
            if schema not in (None, version.SCHEMA_VERSION):
                # Like any writer, so that it cannot deadlock with one.
                db.execute(sa.select(counter.c.revision).with_for_update())
                _refuse_while_running(db, down_time)
                db.execute(stamp)  # first, since MariaDB commits each change of a table alone
            run_migrations(open_connection, "head")
            db.execute(stamp)
            return version.SCHEMA_VERSION
    finally:
        database.close()


def run_migrations(connection: sa.Connection, up_to: str) -> None:
    config = alembic_config()
    config.attributes["connection"] = connection
    with _ALEMBIC:
        command.upgrade(config, up_to)


def _refuse_while_running(db: Reader, down_time: float) -> None:
    query = sa.select(processes.c.role, processes.c.name).where(
        processes.c.role != Role.AGENT, processes.c.last_seen > time.time() - down_time
    )
    if running := sorted(f"the {role} {name}" for role, name in db.execute(query)):
        raise Conflict(
            f"Services of an older release still use this ledger: {len(running)} in all, such as "
            f"{', '.join(running[:_MOST_NAMED])}. Stop every conductor and scheduler, and wait "
            f"{down_time:g} s. Nothing was changed."
        )
