"""os-resetState, which changes no claim, task or move."""

import pytest

from hostler.cli.client import Refused

pytestmark = pytest.mark.hosts(a="2c/2G", b="2c/2G")


def reset(cloud, server_id, state):
    cloud.admin.act(server_id, "os-resetState", {"state": state})
    return cloud.server(server_id)


@pytest.mark.parametrize(
    ("action", "status"),
    [("lock", "ACTIVE"), ("os-stop", "SHUTOFF"), ("pause", "PAUSED"), ("suspend", "SUSPENDED")],
)
def test_out_of_error_a_server_shows_what_its_guest_is(cloud, action, status):
    server = cloud.member.boot()
    cloud.member.act(server.id, action)
    cloud.settled(server.id)
    held = cloud.claims(), cloud.member.usage()
    for _ in range(2):
        failed = reset(cloud, server.id, "error")
        assert (failed.status, "operator" in failed.fault) == ("ERROR", True)
    assert (cloud.claims(), cloud.member.usage(), cloud.violations()) == (*held, [])
    for _ in range(2):
        mended = reset(cloud, server.id, "active")
        assert (mended.status, mended.fault) == (status, None)
    history = cloud.member.compute("GET", f"/servers/{server.id}/os-instance-actions")
    assert [each["action"] for each in history["instanceActions"]].count("resetState") == 4


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("state", ["active", "error"])
def test_a_task_a_move_or_a_wait_refuses_it(cloud, state):
    with cloud.network.dropping("perform"):
        server_id = cloud.member.create()
        cloud.settle()
        with pytest.raises(Refused, match=r"it is spawning.*409"):
            reset(cloud, server_id, state)
    assert cloud.settled(server_id).status == "ACTIVE"
    cloud.admin.act(server_id, "migrate")
    assert cloud.settled(server_id).status == "VERIFY_RESIZE"
    with pytest.raises(Refused, match="it is moving"):
        reset(cloud, server_id, state)
    (waiting,) = cloud.member.lease(start="+01:00:00", duration="60")["servers"]
    with pytest.raises(Refused, match="waits for its lease"):
        reset(cloud, waiting, state)


@pytest.mark.databases("sqlite")
def test_a_server_with_no_guest_cannot_be_called_active(cloud):
    refused = cloud.member.boot("64c/1G")
    assert reset(cloud, refused.id, "error").fault == refused.fault
    with pytest.raises(Refused, match="no guest"):
        reset(cloud, refused.id, "active")
