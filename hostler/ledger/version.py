"""Whether a service can use the ledger that it finds."""

import sqlalchemy as sa

from hostler.ledger.ledger import Ledger
from hostler.model.errors import ConfigError

SCHEMA_VERSION = "0001"  # the newest migration


def require_current(ledger: Ledger) -> None:
    """Raises an error that says what to do, unless the ledger is reachable and migrated."""
    with ledger.read() as db:
        found = None
        if sa.inspect(db.connection).has_table("alembic_version"):
            found = db.execute(sa.text("SELECT version_num FROM alembic_version")).scalar()
    if found != SCHEMA_VERSION:
        raise ConfigError(
            f"[database] connection: {ledger.database.label} has schema {found or 'none'}, "
            f"and this release needs {SCHEMA_VERSION}. Run `hostler db sync`."
        )
