"""A request that is refused holds nothing."""

import pytest

from tests.support.user import statuses


@pytest.mark.hosts(a="3c/3G")
def test_servers_past_min_count_that_do_not_fit_end_in_error(cloud):
    user = cloud.new_user()
    user.create(min_count=2, max_count=5)
    assert statuses(cloud.all_settled()) == {"ACTIVE": 3, "ERROR": 2}
    assert (cloud.claims(), user.usage()) == ({cloud.host("a"): 3}, (3, 3, 3072))
