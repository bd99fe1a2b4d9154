import shutil
from contextlib import closing

import pytest

from hostler.ledger import schema
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from tests.support import services


@pytest.fixture(scope="session")
def empty_sqlite_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ledger") / "empty.db"
    migrate.upgrade(f"sqlite:///{path}")
    return path


@pytest.fixture
def ledger_url(empty_sqlite_file, tmp_path):
    return f"sqlite:///{shutil.copy(empty_sqlite_file, tmp_path / 'ledger.db')}"


@pytest.fixture
def ledger(ledger_url):
    """An empty ledger on SQLite."""
    with closing(Ledger(ledger_url)) as opened:
        yield opened


def _migrated(database):
    with database() as url:
        migrate.upgrade(url)
        yield url


@pytest.fixture(scope="session")
def postgresql_url():
    yield from _migrated(services.postgresql_database)


@pytest.fixture(scope="session")
def mariadb_url():
    yield from _migrated(services.mariadb_database)


@pytest.fixture(
    params=["ledger_url", "postgresql_url", "mariadb_url"], ids=["sqlite", "pg", "maria"]
)
def any_ledger_url(request):
    url = request.getfixturevalue(request.param)
    with closing(Ledger(url)) as opened, opened.transaction() as tx:
        for table in schema.metadata.tables.values():
            tx.execute(
                table.update().values(revision=0) if table is schema.counter else table.delete()
            )
    return url


@pytest.fixture
def any_ledger(any_ledger_url):
    """An empty ledger on each database in turn."""
    with closing(Ledger(any_ledger_url)) as opened:
        yield opened
