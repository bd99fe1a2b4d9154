import pytest

from tests.unit.conductor.plans.yard import Yard


@pytest.fixture
def yard(ledger):
    return Yard(ledger, moves={"moves_at_once": 2, "drain_patience": 100})
