"""Bringing a database to the schema that this release uses."""

import threading
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from hostler.ledger.backup import controllers
from hostler.ledger.engine import mariadb, open_database
from hostler.ledger.engine.base import LOCK_WAIT_SECONDS, Database
from hostler.ledger.migrations import resumable, version
from hostler.ledger.schema import counter
from hostler.ledger.session import Reader
from hostler.model.errors import ConfigError, Conflict

_LOCK = "hostler-db-sync"
_ALEMBIC = threading.Lock()  # it keeps the migration in hand in a global


def alembic_config() -> Config:
    config = Config()
    scripts = Path(__file__).parent
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def earlier_schemas() -> set[str]:
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    return {script.revision for script in scripts} - {version.SCHEMA_VERSION}


def upgrade(connection: str, down_time: float = 60.0, report_interval: float = 10.0) -> str:
    """Create or migrate the ledger, and return its schema. If interrupted, it can be repeated.

    A service may count as running if it has reported in the last `down_time` seconds.
    """
    with closing(open_database(connection)) as database:
        with database.connect() as open_connection:
            is_old = _is_old(database, Reader(open_connection))
        since = controllers.require_stopped(database, report_interval, down_time) if is_old else 0
        with database.writing() as open_connection:
            db = Reader(open_connection)
            _take_turn(open_connection)
            stamp = counter.update().values(oldest_release=version.SCHEMA_VERSION)
            if _is_old(database, db):
                # Like any writer, so that it cannot deadlock with one.
                db.execute(sa.select(counter.c.revision).with_for_update())
                controllers.require_silent_since(db, since, down_time)
                db.execute(stamp)  # first, since MariaDB commits each change of a table alone
            run_migrations(open_connection, "head")
            db.execute(stamp)
    return version.SCHEMA_VERSION


def run_migrations(connection: sa.Connection, up_to: str) -> None:
    config = alembic_config()
    config.attributes["connection"] = connection
    with _ALEMBIC:
        if connection.dialect.name != "mysql":
            command.upgrade(config, up_to)
            return
        schema = version.schema_of(Reader(connection))
        pending = ScriptDirectory.from_config(config).iterate_revisions(up_to, schema)
        for script in reversed(list(pending)):
            with resumable.migration(connection, script.revision):
                command.upgrade(config, script.revision)
        resumable.finish(connection)


def _is_old(database: Database, db: Reader) -> bool:
    schema = version.schema_of(db)
    if reason := version.too_new(schema):
        raise ConfigError(f"The ledger at {database.label} {reason}")
    return schema not in (None, version.SCHEMA_VERSION)


def _take_turn(connection: sa.Connection) -> None:
    """With another `db sync`, or the last statement of an interrupted one."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(_LOCK))))
    elif connection.dialect.name == "mysql" and not mariadb.is_galera_node(connection):
        # Its commits would end a row's lock. This one lasts as long as the connection.
        name = sa.func.concat(_LOCK, sa.func.md5(sa.func.database()))
        if not connection.execute(sa.select(sa.func.get_lock(name, LOCK_WAIT_SECONDS))).scalar():
            raise Conflict("Another `hostler db sync` is at work on this ledger.")
