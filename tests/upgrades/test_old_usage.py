"""The servers that 0.1.0 stored count from their launch, and against the quota of disk."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

from hostler.ledger import quotas, servers, usage
from hostler.ledger.backup import dump
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from tests.upgrades import releases

FEBRUARY = datetime(2030, 2, 1, tzinfo=UTC).timestamp()
HOUR = 3600
DISKS = {"vcpus": 2, "memory_mb": 64, "root_gb": 10, "ephemeral_gb": 3, "swap_mb": 1}


def old_ledger(path):
    """Project p has a server that runs, one that was deleted, and one that is being resized."""
    url = releases.write_ledger(releases.RELEASES[0], path)
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("web", "deleted", "unconfirmed", "waiting"):
            found = database.execute("SELECT spec, move FROM servers WHERE name = ?", [name])
            spec, move = (json.loads(text or "null") for text in found.fetchone())
            spec["flavor"] |= DISKS
            if move:
                move["former"]["flavor"] |= DISKS | {"swap_mb": 2048}
                move["wanted"] = spec
            database.execute(
                "UPDATE servers SET project_id = 'p', spec = ?, move = ?, "
                "launched_at = 0 * launched_at + ?, deleted_at = 0 * deleted_at + ? WHERE name = ?",
                [
                    json.dumps(spec),
                    move and json.dumps(move),
                    FEBRUARY - HOUR,
                    FEBRUARY + HOUR,
                    name,
                ],
            )
    return url


def check(ledger):
    now = FEBRUARY + 5 * HOUR
    with ledger.snapshot() as db:
        for month, hours in (("2030-01", 3), ("2030-02", 5 + 1 + 5)):
            totals = usage.of_month(db, month, now, "p")["p"]
            each = {"instances": 1, "vcpus": 2, "memory_mb": 64, "disk_gb": 13, "swap_mb": 1}
            assert {name: totals.hours(name) / hours for name in totals} == each
        parts = list(usage.periods(db, "p", ["2030-01", "2030-02"], 0, now, ""))
        assert sorted(seconds / HOUR for _, seconds in parts) == [1, 1, 6, 6]
        stored = servers.RECORDS.page(db)
        assert [each.holding for each in stored] == [each.due_holding for each in stored]
        assert quotas.usage(db, ["p"])["p"].disk == 14 + 15 + 14


def test_they_are_counted_by_a_migration_and_kept_by_a_backup(empty_database, tmp_path):
    releases.copy_ledger(old_ledger(tmp_path / "old.db"), empty_database)
    migrate.upgrade(empty_database)
    migrate.upgrade(other := f"sqlite:///{tmp_path}/other.db")
    with (
        closing(Ledger(empty_database)) as ledger,
        closing(Ledger(other)) as restored,
        (tmp_path / "backup").open("w+b") as file,
    ):
        check(ledger)
        dump.save(ledger, file)
        dump.restore(restored, file)
        check(restored)
