import gc
import shutil
from contextlib import ExitStack, closing
from functools import cache

import pytest

from hostler.cli.local import child
from hostler.ledger import schema
from hostler.ledger.engine import open_database
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.runtime.green import GC_THRESHOLD
from tests.support import reuse, services
from tests.support.ordering import in_running_order
from tests.support.processes.fork_server import ForkServer

gc.set_threshold(*GC_THRESHOLD)


@pytest.hookimpl(trylast=True)  # once the groups are marked, and the tests chosen
def pytest_collection_modifyitems(items):
    items[:] = in_running_order(items)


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
    with _opened(ledger_url) as opened:
        opened.database.on_connect += ("PRAGMA synchronous = OFF",)
        yield opened


def _opened(url):
    ledger = Ledger(url)
    reuse.share_compiled_statements(ledger.database.engine)
    return closing(ledger)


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


@pytest.fixture(scope="session")
def server_engines():
    """Gives the engine that keeps the connections to a server's URL between tests."""
    with ExitStack() as held:
        yield cache(lambda url: held.enter_context(closing(open_database(url))).engine)


@pytest.fixture(
    params=["ledger_url", "postgresql_url", "mariadb_url"], ids=["sqlite", "pg", "maria"]
)
def emptied_url(request, server_engines):
    url = request.getfixturevalue(request.param)
    if request.param != "ledger_url":
        tables = [table for table in schema.metadata.tables.values() if table is not schema.counter]
        with server_engines(url).connect() as connection:
            for table in reuse.tables_with_rows(connection, tables):
                connection.execute(table.delete())
            connection.execute(schema.counter.update().values(revision=0))
    return url


@pytest.fixture
def any_ledger_url(emptied_url, server_engines):
    """An empty ledger on each database in turn, to which nobody is connected."""
    if not emptied_url.startswith("sqlite"):
        server_engines(emptied_url).dispose()
    return emptied_url


@pytest.fixture
def any_ledger(request, emptied_url, server_engines):
    """An empty ledger on each database in turn."""
    if emptied_url.startswith("sqlite"):
        yield request.getfixturevalue("ledger")
        return
    lender = server_engines(emptied_url)
    with _opened(emptied_url) as opened, reuse.borrowed_connections(opened.database.engine, lender):
        yield opened


@pytest.fixture(scope="session", autouse=True)
def cached_entry_points():
    with reuse.cached_entry_points():
        yield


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


@pytest.fixture
def make_api(make_cloud):
    """Makes the HTTP clients of a new manual cloud."""
    return lambda ledger=None, **arguments: make_cloud(ledger, **arguments).api


@pytest.fixture(scope="session", autouse=True)
def forked_services():
    with closing(ForkServer(child.start_process)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(child, "start_process", server.start_process)
        yield
