"""`hostler usage`, as a user runs it."""

import json

import pytest

pytestmark = [pytest.mark.backends("sqlite-redis"), pytest.mark.hosts(a="4c/8G")]


def test_a_deleted_server_is_in_this_months_hours(cloud):
    user = cloud.new_user()
    user.remove(user.boot("2c/1G").id)
    report = json.loads(cloud.run_hostler("usage", "--json").stdout)
    (hours,) = (each["hours"] for each in report["projects"] if each["id"] == user.project_id)
    assert 0 < hours["instances"] < 0.1
    assert hours["vcpus"] == pytest.approx(2 * hours["instances"])
