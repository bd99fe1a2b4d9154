"""Whole clouds in one process, on a virtual clock; tests/support/cloud.py says how to use them.

A test runs once on each database, or on those that its `databases` mark names.
"""

import pytest


@pytest.hookimpl(tryfirst=True)  # before the fixture's own parameters are read
def pytest_generate_tests(metafunc):
    if chosen := metafunc.definition.get_closest_marker("databases"):
        metafunc.definition.add_marker(
            pytest.mark.parametrize("database", chosen.args, indirect=True)
        )


@pytest.fixture
def make_cloud(any_ledger, make_cloud):
    return lambda **arguments: make_cloud(any_ledger, **arguments)
