"""The short cuts to the best hosts give what sorting would."""

import numpy as np

from scheduler.placement import scoring
from scheduler.placement.scoring import UNFIT, best_rows


def test_the_best_rows_of_a_fleet_in_blocks(monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_TO_SCAN", 8)
    monkeypatch.setattr(scoring, "_BLOCK", 4)
    rng = np.random.default_rng(0)
    for _ in range(1000):
        size, count = rng.integers(0, 60), int(rng.integers(1, 20))
        scores = rng.integers(0, rng.choice([1, 3, 100]), size).astype(float)
        scores[rng.random(size) < rng.choice([0, 0.5, 0.95])] = UNFIT
        before = scores.tolist()
        fit = [row for row, score in enumerate(before) if score > UNFIT]
        assert best_rows(scores, count) == sorted(fit, key=lambda row: -scores[row])[:count]
        assert scores.tolist() == before
