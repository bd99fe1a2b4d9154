import pytest

from tests.unit.conductor.repair.steps import cloud_for_repairs


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_repairs(make_cloud)


@pytest.fixture
def any_cloud(make_cloud, any_ledger):
    return cloud_for_repairs(make_cloud, any_ledger)
