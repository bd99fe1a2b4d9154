import pytest

from tests.support.manual import cloud_with_hosts


@pytest.fixture
def cloud(make_cloud):
    return cloud_with_hosts(make_cloud)
