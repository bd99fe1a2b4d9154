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


def upgrade(connection: str, down_time: float = 60.0) -> str:
    """Create or migrate the ledger, and return its schema. A newer one is left as it is.

    A service counts as running if it has reported in the last `down_time` seconds.
    """
    database = open_database(connection)
    try:
        with database.writing() as open_connection:
            db, config = Reader(open_connection), alembic_config()
            schema, oldest_release = version.standing(db)
            if reason := version.shuts_out(oldest_release):
                raise ConfigError(f"The ledger at {database.label} {reason}")
            if schema is not None:
                if schema >= version.SCHEMA_VERSION:
                    return schema
                # Like any writer, so that it cannot deadlock with one.
                db.execute(sa.select(counter.c.revision).with_for_update())
            oldest_release = _oldest_release(config)
            record = counter.update().values(oldest_release=oldest_release)
            if schema is not None and oldest_release is not None:
                _refuse_while_running(db, oldest_release, down_time)
                db.execute(record)  # first, since MariaDB commits each change of a table alone
            config.attributes["connection"] = open_connection
            with _ALEMBIC:
                command.upgrade(config, "head")
            db.execute(record)
            return version.SCHEMA_VERSION
    finally:
        database.close()


def _oldest_release(config: Config) -> str | None:
    """Each migration after the first names the oldest release that can use its result."""
    scripts = ScriptDirectory.from_config(config).walk_revisions()
    return max((s.module.oldest_release for s in scripts if s.down_revision), default=None)


def _refuse_while_running(db: Reader, oldest_release: str, down_time: float) -> None:
    query = sa.select(processes.c.role, processes.c.name).where(
        processes.c.role != Role.AGENT,
        processes.c.known_schema < oldest_release,
        processes.c.last_seen > time.time() - down_time,
    )
    if running := sorted(f"the {role} {name}" for role, name in db.execute(query)):
        raise Conflict(
            f"This migration would shut out services of an older release: {len(running)} in all, "
            f"such as {', '.join(running[:_MOST_NAMED])}. Upgrade them to a release that knows "
            f"schema {oldest_release}, or stop them and wait {down_time:g} s. Nothing was changed."
        )
