from itertools import count
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from hostler.ledger import ledger as ledger_module


def test_the_longest_hold_is_kept_even_if_it_was_rolled_back(ledger, monkeypatch, caplog):
    def hold_for(seconds):
        clock = SimpleNamespace(perf_counter=count(0, seconds).__next__)
        monkeypatch.setattr(ledger_module, "time", clock)
        return ledger.transaction()

    monkeypatch.setattr(ledger_module, "_longest", 0.0)
    with pytest.raises(ZeroDivisionError), hold_for(3):
        raise ZeroDivisionError
    with hold_for(0.5):
        pass
    assert REGISTRY.get_sample_value("hostler_ledger_lock_longest_seconds") == 3
    assert caplog.text.count("write lock was held for") == 1
