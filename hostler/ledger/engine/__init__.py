"""Connections, and what differs between SQLite, PostgreSQL and MariaDB."""

import sqlalchemy as sa

from hostler.ledger.engine import urls
from hostler.ledger.engine.base import Database
from hostler.ledger.engine.mariadb import MariaDB
from hostler.ledger.engine.postgresql import PostgreSQL
from hostler.ledger.engine.sqlite import SQLite
from hostler.model.errors import ConfigError

_KINDS = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MariaDB, "mariadb": MariaDB}
_DRIVERS = {SQLite: "pysqlite", PostgreSQL: "psycopg", MariaDB: "pymysql"}


def open_database(connection: str) -> Database:
    url = urls.parse(connection)
    backend, _, driver = url.drivername.partition("+")
    kind = _KINDS.get(backend)
    if kind is None or driver not in ("", _DRIVERS[kind]):
        raise urls.wrong(
            f"{url.drivername} is not supported; use sqlite, postgresql+psycopg or mysql+pymysql"
        )
    try:
        return kind(url)
    except sa.exc.ArgumentError as error:
        raise urls.wrong(str(error).splitlines()[0]) from None
    except ImportError as error:
        extra = "postgresql" if kind is PostgreSQL else "mariadb"
        raise ConfigError(
            f"[database] connection needs the {_DRIVERS[kind]} package: "
            f"install Hostler with its [{extra}] extra"
        ) from error
