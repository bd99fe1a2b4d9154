import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hostler.ledger import change_log, images
from hostler.ledger.engine import sqlite_space
from hostler.ledger.engine.sqlite_space import LongReads
from hostler.model.images import Image
from tests.support.waiting import until

MB = 2**20


def test_reads_that_would_always_overlap_let_the_log_begin_anew_and_others_pass(
    ledger, monkeypatch
):
    monkeypatch.setattr(sqlite_space, "MOST_LOG_BYTES", 10 * MB)
    monkeypatch.setattr(sqlite_space, "SPARED_SECONDS", 1e-9)
    reads, log = LongReads(ledger), Path(f"{ledger.database.engine.url.database}-wal")
    begun, release = threading.Event(), threading.Event()

    def write(name, size):
        image = Image(id=name, name=None, properties={"a": "a" * size})
        ledger.write(lambda tx: images.add(tx, image))

    def next_read():
        with reads.one("heavy"), ledger.snapshot() as db:
            change_log.revision(db)
            begun.set()
            assert release.wait(30)

    with ThreadPoolExecutor(1) as pool:
        try:
            with reads.one("heavy"), ledger.snapshot() as db:
                change_log.revision(db)
                write("large", 12 * MB)
                with reads.one("heavy"):
                    pass
                following = pool.submit(next_read)
                until(lambda: begun.is_set() or reads._entrance.locked(), "the next to arrive")
                with reads.one("neighbour"):
                    assert not begun.is_set() and reads._entrance.locked()
            assert begun.wait(30)
            write("small", 1)
            assert log.stat().st_size < 10 * MB
        finally:
            release.set()
    following.result()
