import pytest

from tests.unit.conductor.plans.steps import cloud_for_plans


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_plans(make_cloud, moves={"moves_at_once": 2, "drain_patience": 100})
