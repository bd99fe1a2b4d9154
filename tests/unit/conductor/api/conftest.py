import pytest

from tests.support.api import Api


@pytest.fixture
def api(ledger, tmp_path):
    return Api(ledger, tmp_path)


@pytest.fixture
def any_api(any_ledger, tmp_path):
    """The API over each database in turn."""
    return Api(any_ledger, tmp_path)
