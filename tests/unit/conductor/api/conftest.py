import pytest


@pytest.fixture
def api(make_api):
    return make_api()


@pytest.fixture
def any_api(make_api, any_ledger):
    """The API over each database in turn."""
    return make_api(any_ledger)
