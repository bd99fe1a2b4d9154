import threading
import time
from types import SimpleNamespace

import pytest

from hostler.runtime import batcher


@pytest.mark.parametrize(
    ("first", "behind", "rests"), [(1, 5, False), (5, 0, False), (5, 1, True), (5, 100, False)]
)
def test_it_rests_only_under_a_load_that_larger_batches_would_ease(
    monkeypatch, first, behind, rests
):
    rested, batches, ended = [], [], threading.Event()
    monkeypatch.setattr(
        batcher, "time", SimpleNamespace(monotonic=time.time_ns, sleep=rested.append)
    )
    arrivals = [behind, first]

    def handle(batch):
        batches.append(len(batch))
        for item in range(arrivals.pop() if arrivals else 0):
            worker.put(item)
        if sum(batches) == 1 + first + behind:
            ended.set()

    worker = batcher.Batcher("test", handle, 500, most_rest=1e-9)
    worker.put("the opening item")
    assert ended.wait(30)
    worker.stop()

    assert batches[:2] == [1, first]
    assert rested == [1e-9] * rests
