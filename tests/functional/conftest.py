"""Whole clouds in one process, on a virtual clock; tests/support/cloud.py says how to use them.

A test runs once on each database, or on those that its `databases` mark names.
"""

import pytest

_URL_FIXTURES = {"sqlite": "ledger_url", "pg": "postgresql_url", "maria": "mariadb_url"}


@pytest.hookimpl(tryfirst=True)  # before the fixture's own parameters are read
def pytest_generate_tests(metafunc):
    if chosen := metafunc.definition.get_closest_marker("databases"):
        urls = [pytest.param(_URL_FIXTURES[name], id=name) for name in chosen.args]
        metafunc.definition.add_marker(pytest.mark.parametrize("emptied_url", urls, indirect=True))


@pytest.fixture
def make_cloud(any_ledger, make_cloud):
    return lambda **arguments: make_cloud(any_ledger, **arguments)
