from contextlib import closing

from hostler.ledger import change_log, flavors
from hostler.ledger.engine.sqlite import MAX_IDLE_WAL_BYTES
from hostler.ledger.ledger import Ledger
from tests.support import values


def test_it_shrinks_again_after_a_long_snapshot(ledger, ledger_url, tmp_path):
    def add(number, size):
        flavor = values.flavor(number, description="x" * size)
        ledger.write(lambda tx: flavors.add(tx, flavor))

    log = tmp_path / "ledger.db-wal"
    with closing(Ledger(ledger_url)) as other, other.snapshot() as db:
        change_log.revision(db)
        add(1, MAX_IDLE_WAL_BYTES)
        add(2, 1)
        assert log.stat().st_size > MAX_IDLE_WAL_BYTES
    add(3, 1)
    add(4, 1)
    assert log.stat().st_size <= MAX_IDLE_WAL_BYTES
