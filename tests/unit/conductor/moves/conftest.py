import pytest

from tests.unit.conductor.moves.steps import check_at_rest, cloud_for_moves


@pytest.fixture
def cloud(make_cloud):
    """Unless a test has said otherwise, it must leave nothing for an audit to find."""
    cloud = cloud_for_moves(make_cloud)
    cloud.expected_violations = []
    yield cloud
    assert check_at_rest(cloud) == cloud.expected_violations
