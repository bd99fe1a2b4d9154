import pytest

from tests.support.conductors import Bench


@pytest.fixture
def bench(any_ledger):
    return Bench(any_ledger)
