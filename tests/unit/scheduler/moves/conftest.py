import pytest

from tests.unit.scheduler.moves.estate import Estate


@pytest.fixture
def estate(site):
    return Estate(site)
