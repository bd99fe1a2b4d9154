import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.model.errors import Unavailable
from hostler.runtime.batcher import FairBatcher
from tests.support.waiting import until


def batches_of(items, most):
    """With all of them waiting behind a first batch."""
    busy, release, batches = threading.Event(), threading.Event(), []

    def handle(batch):
        busy.set()
        assert release.wait(30)
        batches.append("".join(batch))

    batcher = FairBatcher("test", handle, most)
    batcher.put(None, "first")
    assert busy.wait(30)
    for item, weight in items:
        batcher.put(item.lower(), item, weight)
    release.set()
    batcher.stop()
    return batches[1:]


def test_a_late_owner_joins_the_next_batch():
    assert batches_of([(item, 1) for item in "aaaaaaab"], 3) == ["aab", "aaa", "aa"]


def test_heavy_items_make_short_batches():
    assert batches_of([("A", 3), ("A", 3), ("A", 3), ("b", 1)], 4) == ["Ab", "AA"]


def test_an_item_that_is_refused_at_the_stop_takes_no_other_items_place():
    busy, release, handled = threading.Event(), threading.Event(), []

    def handle(batch):
        busy.set()
        assert release.wait(30)
        handled.extend(batch)

    batcher = FairBatcher("test", handle, 10)
    batcher.put("a", 1)
    assert busy.wait(30)
    batcher.put("a", 2)
    batcher.put("a", 3)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(batcher.stop)
        until(lambda: batcher._tickets._stopped, "the stop to begin")
        with pytest.raises(Unavailable):
            batcher.put("b", "late")
        release.set()
    assert handled == [1, 2, 3]
