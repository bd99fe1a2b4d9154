"""An operator's role named manager or service becomes the built-in one."""

import sqlite3
from contextlib import closing

import pytest

from conductor.identity.roles import all_roles, fixed_id
from hostler.ledger import identity
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from tests.upgrades import releases


@pytest.mark.parametrize("own", ["Manager", "Service"])
def test_its_holders_keep_it_and_it_is_listed_once(own, empty_database, tmp_path):
    old = releases.write_ledger(releases.RELEASES[0], tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db")) as database, database:
        for name in own, "auditor":
            database.execute("INSERT INTO roles (id, name) VALUES (?, ?)", (fixed_id(name), name))
        database.execute("UPDATE role_assignments SET role = ? WHERE role = 'member'", (own,))
    releases.copy_ledger(old, empty_database)

    migrate.upgrade(empty_database)

    with closing(Ledger(empty_database)) as ledger, ledger.read() as db:
        names = [role.name for role in all_roles(db)]
        assert names == ["admin", "manager", "member", "reader", "service", "auditor"]
        assert sorted(grant.role for grant in identity.find_grants(db)) == ["admin", own.lower()]
