import pytest

from tests.unit.conductor.repair.world import World


@pytest.fixture
def world(ledger, tmp_path):
    return World(ledger, tmp_path)


@pytest.fixture
def any_world(any_ledger, tmp_path):
    return World(any_ledger, tmp_path)
