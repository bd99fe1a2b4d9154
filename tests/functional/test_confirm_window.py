"""`resize_confirm_window`: a move that nobody decides on is confirmed."""

import pytest

from tests.functional.steps.moves import boot_on, ending, moved

pytestmark = pytest.mark.hosts(a="4c/8G", b="4c/8G")
within_a_minute = pytest.mark.options(DEFAULT={"resize_confirm_window": 60})


def resized(cloud):
    server_id = boot_on(cloud, "a")
    larger = {"flavorRef": cloud.plane.flavor("2c/2G")}
    assert moved(cloud, server_id, "resize", larger) == ("VERIFY_RESIZE", cloud.host("b"))
    return server_id


def history(cloud, server_id):
    path = f"/servers/{server_id}/os-instance-actions"
    return cloud.member.compute("GET", path)["instanceActions"]


def waits_for(cloud, server_id):
    return cloud.explanation(server_id)["waiting"]["waits_for"]


def test_by_default_a_resize_waits_for_its_owner(cloud):
    server_id = resized(cloud)
    cloud.now += 30 * 86_400
    cloud.advance(5)
    assert cloud.server(server_id).status == "VERIFY_RESIZE"
    assert "automatically" not in waits_for(cloud, server_id)


@within_a_minute
def test_a_resize_is_confirmed_when_the_window_ends_though_it_is_locked(cloud):
    server_id, b = resized(cloud), cloud.host("b")
    cloud.admin.act(server_id, "lock")
    assert "It is confirmed automatically at 2" in waits_for(cloud, server_id)
    cloud.advance(55)
    cloud.restart("conductor")
    assert cloud.server(server_id).status == "VERIFY_RESIZE"
    cloud.advance(10)
    assert (cloud.server(server_id).status, ending(cloud, server_id)) == ("ACTIVE", "confirmed")
    assert (cloud.guests(), cloud.claims()) == ({b: [server_id]}, {b: 1})
    newest = history(cloud, server_id)[0]
    assert (newest["action"], newest["user_id"]) == ("confirmResize", None)
    assert "automatically, since nobody had decided in 60 seconds" in newest["message"]


@within_a_minute
def test_each_move_has_a_window_of_its_own(cloud):
    server_id = resized(cloud)
    cloud.advance(50)
    moved(cloud, server_id, "revertResize")
    moved(cloud, server_id, "migrate")
    cloud.advance(50)
    assert cloud.server(server_id).status == "VERIFY_RESIZE"
    cloud.advance(15)
    assert [move["status"] for move in cloud.moves(server_id)] == ["confirmed", "reverted"]


@within_a_minute
def test_the_old_copy_is_kept_while_the_new_guest_has_crashed(cloud):
    server_id, new_host = resized(cloud), cloud.hypervisor(cloud.host("b"))
    new_host.set_power(server_id, "crashed")
    cloud.advance(120)
    assert "not confirmed automatically, because its guest has crashed" in waits_for(
        cloud, server_id
    )
    assert moved(cloud, server_id, "revertResize") == ("ACTIVE", cloud.host("a"))


@within_a_minute
def test_the_old_copy_is_kept_after_a_revert_that_failed(cloud):
    server_id, old_host = resized(cloud), cloud.hypervisor(cloud.host("a"))
    old_host.fail("restore")
    cloud.member.act(server_id, "revertResize")
    cloud.advance(300)
    assert "because a revert was tried, and failed" in waits_for(cloud, server_id)
    old_host.mend()
    assert moved(cloud, server_id, "revertResize") == ("ACTIVE", old_host.host)


@pytest.mark.options(DEFAULT={"resize_confirm_window": 120})
def test_the_old_copy_is_kept_while_the_new_host_is_silent(cloud):
    server_id = resized(cloud)
    cloud.plane.halt("compute-agent-1")
    cloud.advance(200)
    assert ending(cloud, server_id) == "finished"
    cloud.plane.revive()
    cloud.advance(30)
    assert ending(cloud, server_id) == "confirmed"
