"""`hostler db sync` on MariaDB, which cannot undo a change of a table."""

from contextlib import closing, contextmanager, suppress
from functools import partial

import pymysql
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations

from hostler.ledger import schema
from hostler.ledger.engine import open_database
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate, resumable, version
from hostler.ledger.schema import networking
from hostler.model.errors import Unavailable
from tests.support import services
from tests.upgrades import releases


class Interrupted(BaseException):
    pass


@pytest.fixture
def url():
    with services.mariadb_database() as url:
        yield url


@contextmanager
def interrupted(monkeypatch, is_last):
    """As by a kill, just after the server has run a statement."""
    execute = pymysql.cursors.Cursor.execute

    def execute_and_die(cursor, statement, arguments=None):
        result = execute(cursor, statement, arguments)
        if is_last(statement):
            cursor.connection.close()
            raise Interrupted
        return result

    with monkeypatch.context() as patch, suppress(Interrupted):
        patch.setattr(pymysql.cursors.Cursor, "execute", execute_and_die)
        yield


def assert_whole(url):
    with closing(Ledger(url)) as ledger, ledger.transaction() as tx:
        assert version.schema_of(tx) == version.SCHEMA_VERSION
        assert compare_metadata(MigrationContext.configure(tx.connection), schema.metadata) == []
        assert tx.began_at is not None


def test_every_migration_goes_on_from_where_it_was_interrupted(url, monkeypatch):
    stops = ["CREATE TABLE hosts", "CREATE INDEX ix_claims", "INSERT INTO counter"]
    stops += ["INSERT INTO alembic", "DROP COLUMN", "SET began_at", "UPDATE alembic"]
    for stop in stops:
        with interrupted(monkeypatch, lambda statement, stop=stop: stop in statement):
            migrate.upgrade(url)
            pytest.fail(f"No statement has {stop}")
    migrate.upgrade(url)
    assert_whole(url)


def test_nics_become_ports_once_wherever_that_is_interrupted(url, monkeypatch, tmp_path):
    releases.copy_ledger(releases.write_ledger(releases.RELEASES[0], tmp_path / "old.db"), url)
    stops = ["INSERT INTO fixed_ips", "INSERT INTO networking_usage", "DROP TABLE addresses"]
    for stop in *stops, "version_num='0003'":
        with interrupted(monkeypatch, lambda statement, stop=stop: stop in str(statement)):
            migrate.upgrade(url, down_time=0)
            pytest.fail(f"No statement has {stop}")
    migrate.upgrade(url, down_time=0)
    assert_whole(url)
    with closing(Ledger(url)) as ledger, ledger.read() as db:
        assert db.count(networking.ports) == db.count(networking.fixed_ips) == 8
        usage = db.execute(sa.select(*networking.networking_usage.c["kind", "amount"]))
        assert sorted(usage) == [("network", 1), ("port", 1), ("port", 7), ("subnet", 1)]


def test_a_first_sync_that_0_1_0_left_unfinished_is_finished(url):
    with closing(open_database(url)) as database, database.writing() as connection:
        migrate.run_migrations(connection, "0001")
        connection.exec_driver_sql("DELETE FROM alembic_version")
        connection.exec_driver_sql("DROP TABLE users")
    migrate.upgrade(url)
    assert_whole(url)


def test_another_programs_table_is_not_taken_for_the_ledgers(url):
    with closing(open_database(url)) as database, database.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE hosts (theirs INTEGER)")
    for _ in range(2):
        with pytest.raises(Unavailable, match="'hosts' already exists"):
            migrate.upgrade(url)


def a_later_migration(url):
    """Neither its writes nor its changes of tables could simply be run twice."""
    with closing(open_database(url)) as database, database.writing() as connection:
        op = Operations(MigrationContext.configure(connection))
        with resumable.migration(connection, "0099"):
            op.execute("UPDATE things SET old = old * 2")
            op.add_column("things", sa.Column("new", sa.Integer))
            for (old,) in connection.execute(sa.text("SELECT old FROM things")).all():
                op.execute(f"UPDATE things SET new = COALESCE(new, 0) + {old}")
            op.drop_column("things", "old")
            op.alter_column("things", "new", new_column_name="size", existing_type=sa.Integer)
            op.rename_table("things", "items")
            op.execute("UPDATE items SET size = size + 1")


def test_rows_are_changed_once_wherever_a_migration_is_interrupted(url, monkeypatch):
    def is_last(statements, most, statement):
        statements.append(statement)
        return "things SET old" in "".join(statements[:-most])

    with closing(open_database(url)) as database, database.connect() as connection:
        run = connection.exec_driver_sql
        for most in range(1, 16):
            run("DROP TABLE IF EXISTS items, migration_progress")
            run("CREATE TABLE things SELECT 10 AS old")
            with interrupted(monkeypatch, partial(is_last, [], most)):
                a_later_migration(url)
                pytest.fail(f"It has fewer than {most} statements")
            a_later_migration(url)
            assert run("SELECT * FROM items").mappings().all() == [{"size": 21}]
