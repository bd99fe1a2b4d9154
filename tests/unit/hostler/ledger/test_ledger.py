import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from hostler.cli.local.seed import prepared_ledger
from hostler.ledger import change_log, claims, flavors, hosts, purge, schema, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate, version
from hostler.model.allocations import Amounts, Claim
from hostler.model.errors import ConfigError, Conflict, Unavailable
from tests.support import values


def add_hosts(ledger, *names):
    ledger.write(lambda tx: hosts.report(tx, dict.fromkeys(names, ("agent", values.inventory()))))


def test_migrations_build_the_declared_schema(any_ledger):
    with any_ledger.read() as db:
        assert compare_metadata(MigrationContext.configure(db.connection), schema.metadata) == []
    head = ScriptDirectory.from_config(migrate.alembic_config()).get_current_head()
    assert head == version.SCHEMA_VERSION
    version.require_current(any_ledger)


def test_an_unmigrated_database_is_refused_with_the_fix(tmp_path):
    with (
        closing(Ledger(f"sqlite:///{tmp_path}/new.db")) as ledger,
        pytest.raises(ConfigError, match="hostler db sync"),
    ):
        version.require_current(ledger)


def test_a_ledger_that_lacks_a_column_is_refused_at_once(tmp_path):
    """A service would wait for ever, as it does for a database that is away."""
    conf = SimpleNamespace(database=SimpleNamespace(connection=f"sqlite:///{tmp_path}/ledger.db"))
    with prepared_ledger(conf) as ledger, ledger.transaction() as tx:
        tx.execute(sa.text("ALTER TABLE servers DROP COLUMN shelf"))
        tx.execute(sa.text("DROP TABLE fences"))
    lacks = r"lacks the table fences, the column servers\.shelf\."
    with pytest.raises(ConfigError, match=lacks), prepared_ledger(conf):
        pass


@pytest.mark.parametrize(
    "url", ["", "nonsense", "oracle://x/y", "sqlite://", "sqlite:////no/dir/x"]
)
def test_a_bad_url_names_the_option(url):
    with pytest.raises(ConfigError, match=r"\[database\] connection"):
        Ledger(url)


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_an_unreachable_database_is_named_without_its_password(scheme, tmp_path):
    socket = f"host={tmp_path}" if scheme == "postgresql" else f"unix_socket={tmp_path}/none"
    with (
        closing(Ledger(f"{scheme}://hostler:sesame@/ledger?{socket}")) as ledger,
        pytest.raises(Unavailable, match=r"\[database\] connection") as raised,
    ):
        version.require_current(ledger)
    assert "sesame" not in str(raised.value)


def test_a_server_reads_back_as_it_was_written(any_ledger):
    server = values.server(name="Ünï 🐎 ' \" ; --", created_at=1798178097.123456)
    any_ledger.write(lambda tx: servers.add(tx, [server]))
    with any_ledger.read() as db:
        assert servers.get_many(db, [server.id]) == {server.id: server}


def test_names_differ_by_case_and_trailing_space(any_ledger):
    add_hosts(any_ledger, "a", "A", "a ")
    with any_ledger.read() as db:
        assert list(hosts.get_many(db, ["a"])) == ["a"]


def test_an_exception_undoes_the_transaction(any_ledger):
    with pytest.raises(ZeroDivisionError), any_ledger.transaction() as tx:
        hosts.report(tx, {"a": ("agent", values.inventory())})
        raise ZeroDivisionError
    with any_ledger.read() as db:
        assert (hosts.get_all(db), change_log.revision(db)) == ([], 0)


def test_only_changes_that_rules_read_take_a_revision(any_ledger):
    add_hosts(any_ledger, "a", "b")
    add_hosts(any_ledger, "a")
    any_ledger.write(lambda tx: flavors.add(tx, values.flavor()))
    any_ledger.write(lambda tx: hosts.set_disabled(tx, "b", True))
    with any_ledger.transaction() as tx:
        assert tx.revision == 2
        assert change_log.since(tx, 0, 2).hosts == ("a", "b")
        assert change_log.since(tx, 1, 2).hosts == ("b",)
        purge.changes_beyond(1).delete(tx, tx.now, [1, 2])
        assert change_log.since(tx, 0, 2) is None
        assert change_log.since(tx, 1, 2).hosts == ("b",)
        assert change_log.since(tx, 3, 2) is None


def test_writers_in_different_processes_take_turns(any_ledger_url):
    def read_then_write(tx):
        count = len(hosts.get_all(tx))
        hosts.report(tx, {f"host-{count}": ("agent", values.inventory())})

    def writer(_):
        with closing(Ledger(any_ledger_url)) as ledger:
            for _ in range(10):
                ledger.write(read_then_write)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(writer, range(4)))
    with closing(Ledger(any_ledger_url)) as ledger, ledger.read() as db:
        assert (len(hosts.get_all(db)), change_log.revision(db)) == (40, 40)


def test_a_snapshot_stands_still(any_ledger):
    with any_ledger.snapshot() as db:
        assert change_log.revision(db) == 0
        add_hosts(any_ledger, "a")
        assert hosts.get_all(db) == []


def test_waiting_writes_share_a_commit_and_fail_alone(ledger):
    entered, proceed, sizes = threading.Event(), threading.Event(), []

    def add(tx, names):
        entered.set()
        proceed.wait()
        sizes.append(len(names))
        hosts.report(tx, {n: ("agent", values.inventory()) for n in names if n != "refused"})
        if "bug" in names:
            raise ZeroDivisionError
        return [Conflict(name) if name == "refused" else name for name in names]

    with ThreadPoolExecutor(5) as pool:
        first = pool.submit(ledger.write_batched, add, "first")
        entered.wait()
        rest = [pool.submit(ledger.write_batched, add, n) for n in ("a", "bug", "refused", "b")]
        while len(ledger._writer._items) < 4:
            pass
        proceed.set()
    assert sizes[:2] == [1, 4]
    assert (first.result(), rest[0].result(), rest[3].result()) == ("first", "a", "b")
    assert [type(f.exception()) for f in rest[1:3]] == [ZeroDivisionError, Conflict]
    with ledger.read() as db:
        assert {host.name for host in hosts.get_all(db)} == {"first", "a", "b"}


def test_the_database_refuses_an_overcommit_by_itself(any_ledger):
    add_hosts(any_ledger, "a", "b")
    half = Amounts(4000, 8192, 1)
    any_ledger.write(lambda tx: claims.add(tx, [Claim("1", "a", half), Claim("2", "a", half)]))
    with pytest.raises(claims.Overcommit):
        more = [Claim("3", "b", half), Claim("4", "a", Amounts(1, 0, 0))]
        any_ledger.write(lambda tx: claims.add(tx, more))
    with any_ledger.read() as db:
        assert [host.claims for host in hosts.get_all(db)] == [2, 0]


def test_a_release_is_safe_to_repeat(any_ledger):
    add_hosts(any_ledger, "a")
    one = Amounts(1000, 1024, 1)
    any_ledger.write(lambda tx: claims.add(tx, [Claim("1", "a", one), Claim("2", "a", one)]))
    for _ in range(2):
        any_ledger.write(lambda tx: claims.release(tx, [("1", "a"), ("2", "elsewhere")]))
    with any_ledger.read() as db:
        [host] = hosts.get_all(db)
    assert (host.used, host.claims) == (one, 1)


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_closed_port_is_reported_with_the_option_that_names_it(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://user:secret@127.0.0.1:{closed.getsockname()[1]}/ledger"
        with pytest.raises(Unavailable, match=r"\[database\] connection") as error:
            migrate.upgrade(url)
    assert "secret" not in str(error.value)


def test_opening_a_sqlite_ledger_again_keeps_the_locks_of_the_first(tmp_path):
    """Without them, another process that closes the file deletes a write-ahead log in use."""
    path = tmp_path / "ledger.db"
    visit = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM t')"
    with closing(Ledger(f"sqlite:///{path}")) as first:
        with first.database.writing() as connection:
            connection.exec_driver_sql("CREATE TABLE t (n)")
        Ledger(f"sqlite:///{path}").close()
        subprocess.run([sys.executable, "-c", f"{visit}.fetchall(); c.close()", path], check=True)
        assert (tmp_path / "ledger.db-wal").exists()
