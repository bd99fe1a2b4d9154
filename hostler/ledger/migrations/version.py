"""Whether this release can use the ledger that it finds. It uses exactly one schema."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from hostler.ledger.session import Reader
from hostler.model.errors import ConfigError

if TYPE_CHECKING:
    from hostler.ledger.ledger import Ledger

SCHEMA_VERSION = "0002"  # the newest migration; they compare as text


def schema_of(db: Reader) -> str | None:
    """None if the database holds no ledger."""
    if not sa.inspect(db.connection).has_table("alembic_version"):
        return None
    return db.execute(sa.text("SELECT version_num FROM alembic_version")).scalar()


def too_new(schema: str | None) -> str | None:
    """Why this release may not touch a ledger of that schema, if a later release has taken it."""
    if schema is None or schema <= SCHEMA_VERSION:
        return None
    return (
        f"has schema {schema}, and this release knows {SCHEMA_VERSION}. "
        "Upgrade Hostler on this machine."
    )


def require_current(ledger: "Ledger") -> str:
    """Returns its schema. Raises an error that says what to do, unless this release can use it."""
    with ledger.read() as db:
        schema = schema_of(db)
    if schema != SCHEMA_VERSION:
        reason = too_new(schema) or (
            f"has schema {schema or 'none'}, and this release needs {SCHEMA_VERSION}. "
            "Run `hostler db sync`."
        )
        raise ConfigError(f"[database] connection: {ledger.database.label} {reason}")
    return SCHEMA_VERSION
