"""A group commit ends on time, however many items wait."""

import threading
from concurrent.futures import ThreadPoolExecutor

from hostler.ledger import ledger as ledger_module
from tests.support.waiting import until


def test_items_that_a_transaction_has_no_time_for_go_in_the_next(ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "HOLD_SECONDS", 0)
    monkeypatch.setattr(ledger_module, "_JOBS_PER_STEP", 2)
    release, steps = threading.Event(), []

    def write(tx, items):
        steps.append((tx, len(items)))
        assert release.wait(30)
        return items

    with ThreadPoolExecutor(6) as pool:
        answers = [pool.submit(ledger.write_batched, write, 0)]
        until(lambda: steps, "the writer to be busy")
        answers += [pool.submit(ledger.write_batched, write, item) for item in range(1, 6)]
        until(lambda: len(ledger._writer.waiting()) == 5, "the rest to wait")
        release.set()
    assert [answer.result() for answer in answers] == list(range(6))
    assert [size for _, size in steps] == [1, 2, 2, 1]
    assert len({tx for tx, _ in steps}) == 4
