import gc
import shutil
import tempfile
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import pytest

from hostler.cli.local import child
from hostler.ledger.migrations import migrate
from hostler.runtime.green import GC_THRESHOLD
from tests.support import reuse, services
from tests.support.ordering import in_running_order
from tests.support.processes.fork_server import ForkServer

gc.set_threshold(*GC_THRESHOLD)

_NEED_A_FILE = {"ledger_url", "any_ledger_url"}
_SERVER_URLS = {"pg": "postgresql_url", "maria": "mariadb_url"}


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
def ledger(request):
    """An empty ledger on SQLite: the file of `ledger_url`, unless the test is only of a cloud."""
    if "make_cloud" in request.fixturenames and not _NEED_A_FILE & {*request.fixturenames}:
        opening = request.getfixturevalue("reused")(request.getfixturevalue("sqlite_url")).ledger()
    else:
        opening = reuse.own_ledger(request.getfixturevalue("ledger_url"))
    with opening as opened:
        yield opened


@pytest.fixture(scope="session")
def sqlite_url(empty_sqlite_file):
    return f"sqlite:///{shutil.copy(empty_sqlite_file, empty_sqlite_file.with_name('reused.db'))}"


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
def reused():
    """Gives the `ReusedDatabase` of a URL."""
    with ExitStack() as held:
        yield cache(lambda url: held.enter_context(closing(reuse.ReusedDatabase(url))))


@pytest.fixture(params=["sqlite", "pg", "maria"])
def database(request):
    """The name of each database in turn."""
    return request.param


@pytest.fixture
def any_ledger_url(request, database, reused):
    """An empty ledger on each database in turn, to which nobody is connected."""
    if database == "sqlite":
        return request.getfixturevalue("ledger_url")
    url = request.getfixturevalue(_SERVER_URLS[database])
    reused(url).empty()
    reused(url).disconnect()
    return url


@pytest.fixture
def any_ledger(request, database, reused):
    """An empty ledger on each database in turn."""
    if database == "sqlite":
        yield request.getfixturevalue("ledger")
    else:
        with reused(request.getfixturevalue(_SERVER_URLS[database])).ledger() as opened:
            yield opened


@pytest.fixture(scope="session", autouse=True)
def cached_entry_points():
    with reuse.cached_entry_points():
        yield


@pytest.fixture(scope="module")
def cheap_hashes():
    """A hash names its own cost, so other processes check these passwords cheaply too."""
    from tests.support.accounts import CHEAP_HASHES

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*CHEAP_HASHES)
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


@pytest.fixture
def open_folder():
    """Unlike pytest's own, QEMU's user can pass through it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
