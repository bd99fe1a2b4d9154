import pytest

from tests.unit.scheduler.steps import cloud_for_scheduling


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_scheduling(make_cloud)
