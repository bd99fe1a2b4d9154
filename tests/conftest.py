import gc
import shutil
from contextlib import ExitStack, closing

import pytest

from hostler.ledger import schema
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.runtime.green import GC_THRESHOLD
from tests.support import services

gc.set_threshold(*GC_THRESHOLD)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module and every collected test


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


@pytest.fixture
def make_cloud(request, tmp_path):
    """Makes a `Cloud` of the same arguments, on the `ledger` fixture unless it is given another."""
    from tests.support.cloud import Cloud  # it imports all three services

    held, clouds = ExitStack(), []

    def make(ledger=None, **arguments):
        folder = tmp_path / f"cloud-{len(clouds) + 1}" if clouds else tmp_path
        ledger = ledger or request.getfixturevalue("ledger")
        request.addfinalizer(held.close)  # now, so that it runs before the ledger is closed
        clouds.append(held.enter_context(closing(Cloud(ledger, folder, **arguments))))
        return clouds[-1]

    return make


@pytest.fixture
def cloud(request, make_cloud):
    """An in-process `Cloud`, made from the test's `hosts`, `options` and `processes` marks.

    One that has hosts ends with an audit, so a test must mend whatever drift it has planted.
    """
    hosts, options, processes = (
        mark_arguments(request.node, name) for name in ("hosts", "options", "processes")
    )
    cloud = make_cloud(hosts=hosts, **options, **processes)
    yield cloud
    if hosts:
        cloud.release_builds()
        cloud.plane.revive()
        cloud.settle_moves()
        assert cloud.violations() == []
        assert "Traceback" not in cloud.plane.log("")


def mark_arguments(item, mark_name):
    """The closest mark wins."""
    marks = reversed(list(item.iter_markers(mark_name)))
    return {key: value for mark in marks for key, value in mark.kwargs.items()}
