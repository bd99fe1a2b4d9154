"""Bringing a database to the schema that this release uses."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from hostler.ledger.database import open_database
from hostler.model.errors import ConfigError


def alembic_config() -> Config:
    config = Config()
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def upgrade(connection: str) -> None:
    """Create or migrate the ledger. It does nothing to one that is current."""
    database = open_database(connection)
    try:
        with database.writing() as open_connection:
            config = alembic_config()
            config.attributes["connection"] = open_connection
            command.upgrade(config, "head")
    except CommandError as error:
        raise ConfigError(
            f"The ledger at {database.label} was written by a newer release: {error}"
        ) from error
    finally:
        database.close()
