import pytest

from tests.unit.conductor.leases.bench import LeaseBench


@pytest.fixture
def bench(ledger):
    return LeaseBench(ledger)
