"""A release uses one schema, and says what to do about any other."""

import time
from contextlib import closing
from unittest import mock

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate, version
from hostler.model.errors import ConfigError, Conflict, Unavailable
from tests.upgrades import releases


def _report(ledger, at):
    with ledger.database.writing() as connection:
        connection.execute(sa.text("UPDATE processes SET last_seen = :at"), {"at": at})


def test_a_migration_does_not_wait_out_services_that_have_just_stopped(empty_database, tmp_path):
    url = empty_database
    releases.copy_ledger(releases.write_ledger(releases.RELEASES[0], tmp_path / "old.db"), url)
    with closing(Ledger(url)) as ledger:
        _report(ledger, time.time())
    assert migrate.upgrade(url, report_interval=0.1) == version.SCHEMA_VERSION


def test_an_old_ledger_is_migrated_only_once_its_services_have_stopped(empty_database, tmp_path):
    url = empty_database
    releases.copy_ledger(releases.write_ledger(releases.RELEASES[0], tmp_path / "old.db"), url)
    with closing(Ledger(url)) as ledger:
        with pytest.raises(ConfigError, match=r"has schema 0001.*Run `hostler db sync`"):
            version.require_current(ledger)
        _report(ledger, time.time())
        with pytest.raises(Conflict, match="the scheduler agent"):
            migrate.upgrade(url)
        with ledger.read() as db:
            assert version.schema_of(db) == "0001"
        _report(ledger, time.time() - 61)
        assert migrate.upgrade(url) == version.SCHEMA_VERSION
        version.require_current(ledger)


def test_an_earlier_release_neither_starts_nor_writes_nor_migrates(empty_database):
    migrate.upgrade(empty_database)
    with (
        closing(Ledger(empty_database)) as ledger,
        mock.patch.object(version, "SCHEMA_VERSION", "0001"),
    ):
        with pytest.raises(ConfigError, match="Upgrade Hostler"):
            version.require_current(ledger)
        with pytest.raises(ConfigError, match="Upgrade Hostler"):
            migrate.upgrade(empty_database)
        with pytest.raises(Unavailable, match="Upgrade Hostler"):
            ledger.write(lambda _: None)


def test_migrations_are_numbered_so_that_they_compare_as_text():
    scripts = ScriptDirectory.from_config(migrate.alembic_config())
    numbers = [script.revision for script in scripts.walk_revisions()]
    assert numbers == [f"{n:04}" for n in range(len(numbers), 0, -1)]
