"""Whether a release can use the ledger that it finds.

A release is known here by its newest migration. The ledger records its own schema, and the oldest
release that can use it.
"""

from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from hostler.ledger.schema import counter
from hostler.ledger.session import Reader
from hostler.model.errors import ConfigError

if TYPE_CHECKING:
    from hostler.ledger.ledger import Ledger

SCHEMA_VERSION = "0001"  # the newest migration
NEEDED_SCHEMA = "0001"  # the newest that this release cannot run without


class Standing(NamedTuple):
    schema: str | None
    oldest_release: str | None  # if None, it shuts none out


def standing(db: Reader) -> Standing:
    schema = None
    if sa.inspect(db.connection).has_table("alembic_version"):
        schema = db.execute(sa.text("SELECT version_num FROM alembic_version")).scalar()
    if schema is None:
        return Standing(None, None)
    return Standing(schema, db.execute(sa.select(counter.c.oldest_release)).scalar())


def shuts_out(oldest_release: str | None) -> str | None:
    """Why this release may not use a ledger that has moved on, if it may not."""
    if oldest_release is None or oldest_release <= SCHEMA_VERSION:
        return None
    return (
        f"has been migrated for releases that know schema {oldest_release}, and this release "
        f"knows {SCHEMA_VERSION}. Upgrade Hostler on this machine."
    )


def require_current(ledger: "Ledger") -> str:
    """Returns its schema. Raises an error that says what to do, unless this release can use it."""
    with ledger.read() as db:
        schema, oldest_release = standing(db)
    subject = f"[database] connection: {ledger.database.label}"
    if schema is None or schema < NEEDED_SCHEMA:
        raise ConfigError(
            f"{subject} has schema {schema or 'none'}, and this release needs {NEEDED_SCHEMA}. "
            "Run `hostler db sync`."
        )
    if reason := shuts_out(oldest_release):
        raise ConfigError(f"{subject} {reason}")
    return schema
