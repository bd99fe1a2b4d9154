"""What drains, rebalances and headroom tell an operator about disks, bookings and time."""

import itertools

import pytest

from hostler.cli.output import Terminal
from hostler.cli.plans import display
from tests.unit.conductor.api.compute.planned import Planned


@pytest.fixture
def cloud(ledger, tmp_path):
    return Planned(ledger, tmp_path)


def broken(plan):
    return [each["lease_id"] for each in plan["bookings"] if each["broken"]]


def headroom(cloud):
    return cloud.admin.get("/hostler/headroom", expect=200).json["hosts"]


@pytest.mark.parametrize("body", [{}, {"keep_disks": True}, {"keep_disks": False}])
def test_a_drain_keeps_disks_unless_it_is_told_to_lose_them(cloud, body):
    server = cloud.running()
    cloud.operations.hosts.set_forced_down(server.host, True)

    plan = cloud.advance(cloud.drain(server.host, **body))

    assert (plan["state"], plan["moves"], cloud.server(server.id).move) == ("incomplete", [], None)
    assert "--lose-disks" in plan["stuck"][0]["reason"]
    assert cloud.fleet()[server.host]["disabled_reason"] == "drain incomplete"
    (move,) = cloud.advance(cloud.drain(server.host, lose_disks=True))["moves"]
    assert (move["state"], move["why"]) == ("moving", "loses its local disks")
    assert cloud.fleet()[server.host]["disabled_reason"] == "draining"


def test_disks_cannot_be_both_kept_and_lost(cloud):
    body = {"host": "a", "keep_disks": True, "lose_disks": True}
    assert "cannot both" in cloud.admin.post("/hostler/drain", body, expect=400).message


def test_a_plan_says_if_its_forced_down_host_still_reports(cloud):
    assert cloud.drain("a", dry_run=True)["warnings"] == []
    cloud.operations.hosts.set_forced_down("a", True)
    plan = cloud.drain("a", dry_run=True)
    assert plan["host_reports"] and "still reports" in plan["warnings"][0]
    cloud.silence("a")
    assert not cloud.drain("a", dry_run=True)["host_reports"]


@pytest.mark.parametrize("flavor", ["gpu", "whole"])
def test_a_reservation_that_would_break_is_named(cloud, flavor):
    lease_id = cloud.reserve(flavor, 2, client=cloud.admin)

    margin = headroom(cloud)
    assert (margin["could_lose_any"], margin["failing"]) == (False, 2)
    assert lease_id in margin["losses"][0]["reason"]
    assert broken(margin["losses"][0]) == broken(cloud.drain("a", dry_run=True)) == [lease_id]

    plan = cloud.advance(cloud.drain("a"))
    assert plan["state"] == "running"  # until a scheduler has had its say
    cloud.serve()
    plan = cloud.advance(plan)
    assert (plan["state"], broken(plan)) == ("incomplete", [lease_id])
    assert cloud.shown(lease_id)["at_risk"]


def test_a_reservation_that_can_be_booked_elsewhere_is_listed_and_waited_for(cloud):
    lease_id = cloud.reserve("gpu", 2, client=cloud.admin)
    cloud.add_hosts("c")
    assert headroom(cloud)["could_lose_any"]

    plan = cloud.advance(cloud.drain("a"))
    assert plan["state"] == "running"
    cloud.serve()
    plan = cloud.advance(plan)

    assert (plan["state"], broken(plan)) == ("done", [])
    assert [(each["lease_id"], each["servers"]) for each in plan["bookings"]] == [(lease_id, 1)]
    assert cloud.fleet()["a"]["disabled_reason"] == "drained"


def test_a_drain_gives_up_on_a_booking_that_no_scheduler_moves(cloud):
    lease_id = cloud.reserve("gpu", 2, client=cloud.admin)
    cloud.add_hosts("c")
    plan = cloud.advance(cloud.drain("a"))
    cloud.now += 100
    plan = cloud.advance(plan)
    assert (plan["state"], broken(plan)) == ("incomplete", [lease_id])


def test_a_booking_and_a_server_do_not_count_on_the_same_room(ledger, tmp_path):
    cloud = Planned(ledger, tmp_path, "a")
    server = cloud.running("gpu")
    cloud.add_hosts("a", resources=(("CUSTOM_GPU", 2),))
    lease_id = cloud.reserve("gpu", client=cloud.admin)
    cloud.add_hosts("b")

    plan = cloud.drain("a", dry_run=True)

    assert (plan["moves"], broken(plan)) == ([], [])
    assert [(s["server_id"], lease_id in s["reason"]) for s in plan["stuck"]] == [(server.id, True)]
    assert [loss["name"] for loss in headroom(cloud)["losses"]] == ["a"]


def test_a_reservation_may_count_on_preempting(ledger, tmp_path):
    cloud = Planned(ledger, tmp_path, "b")
    cloud.lease("whole", start="now", preemptible="yes")
    cloud.add_hosts("a")
    cloud.reserve("whole", client=cloud.admin)
    assert [each["broken"] for each in cloud.drain("a", dry_run=True)["bookings"]] == [False]


def test_packing_empties_no_host_that_is_booked(ledger, tmp_path):
    cloud = Planned(ledger, tmp_path, "a")
    cloud.running()
    cloud.reserve("gpu", client=cloud.admin)
    cloud.add_hosts("b", resources=())
    cloud.operations.hosts.set_forced_down("a", True)
    for _ in range(4):
        cloud.running()
    cloud.operations.hosts.set_forced_down("a", False)

    body = {"goal": "pack", "dry_run": True}
    plan = cloud.admin.post("/hostler/rebalance", body, expect=200).json["plan"]

    assert "a" not in {move["source"] for move in plan["moves"]}


def test_a_rebalance_leaves_a_server_that_a_reservation_is_to_join(ledger, tmp_path):
    cloud = Planned(ledger, tmp_path, "a")
    ids = [cloud.running().id for _ in range(4)]
    cloud.reserve("1", client=cloud.member, same_host=ids[:3])
    cloud.add_hosts("b")

    plan = cloud.admin.post("/hostler/rebalance", {"dry_run": True}, expect=200).json["plan"]

    assert [move["server_id"] for move in plan["moves"]] == ids[3:]


def test_headroom_says_how_many_servers_a_lost_host_would_take_the_disks_of(ledger, tmp_path):
    cloud = Planned(ledger, tmp_path, "a")
    cloud.running()
    cloud.add_hosts("b", "c", storage="filer")
    assert cloud.running().host != "a"
    assert headroom(cloud)["servers_on_local_disks"] == 1


def test_plans_that_run_out_of_time_say_so(ledger, tmp_path, capsys):
    steps = [0]
    ticks = itertools.accumulate(iter(lambda: steps[0], None))
    cloud = Planned(ledger, tmp_path, timer=lambda: next(ticks))
    lease_id = cloud.reserve("gpu", 2, client=cloud.admin)
    cloud.add_hosts("c")
    assert not cloud.admin.post("/hostler/rebalance", {"dry_run": True}).json["plan"]["cut_short"]
    steps[0] = 60

    plan = cloud.advance(cloud.admin.post("/hostler/rebalance", {}, expect=202).json["plan"])
    assert (plan["moves"], plan["cut_short"]) == ([], True)
    assert "ran out of time" in plan["warnings"][0]
    for show in (display.show_intent, display.show_outcome):
        show(Terminal(), plan)
        assert "ran out of time" in capsys.readouterr().out
    plan = cloud.drain("a", dry_run=True)
    assert (plan["cut_short"], broken(plan)) == (True, [lease_id])
    assert "ran out of time" in plan["bookings"][0]["reason"]
    assert headroom(cloud)["could_lose_any"] is None
