"""The usage that 0.1.0 kept in columns becomes rows, and its limits stay."""

import sqlite3
from contextlib import closing

import pytest

from hostler.ledger import quotas
from hostler.ledger.backup import dump
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.model.quotas import Usage
from tests.upgrades import releases

USAGE = {("p", "ann"): Usage(1, 2, 2**40), ("p", "bob"): Usage(3, 0, 5)}


@pytest.fixture
def old(tmp_path):
    url = releases.write_ledger(releases.RELEASES[0], tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db")) as database, database:
        rows = [(*owner, u.instances, u.cores, u.ram) for owner, u in USAGE.items()]
        database.executemany("INSERT INTO quota_usage VALUES (?, ?, ?, ?, ?)", rows)
        database.execute("INSERT INTO quota_limits VALUES ('p', '', 'cores', 9)")
        database.execute("INSERT INTO quota_limits VALUES ('p', 'ann', 'ram', 8)")
    return url


def check(ledger):
    with ledger.transaction() as tx:
        assert {owner: quotas.user_usage(tx, *owner) for owner in USAGE} == USAGE
        assert quotas.limits_on_user(tx, "p", "ann", {"ram": 99})["ram"] == 8
        assert quotas.limits_on_user(tx, "p", "bob", {})["cores"] == 9
        quotas.add_usage(tx, {("p", "bob"): Usage(-1, 4, 2**33)})
        assert quotas.usage(tx, ["p"]) == {"p": Usage(3, 6, 2**40 + 2**33 + 5)}


def test_a_migration_keeps_them(old, empty_database):
    releases.copy_ledger(old, empty_database)
    migrate.upgrade(empty_database)
    with closing(Ledger(empty_database)) as ledger:
        check(ledger)


def test_a_restore_keeps_them(old, empty_database, tmp_path):
    migrate.upgrade(empty_database)
    with (tmp_path / "backup").open("w+b") as file, closing(Ledger(empty_database)) as ledger:
        with closing(Ledger(old)) as source:
            dump.save(source, file)
        dump.restore(ledger, file)
        check(ledger)
