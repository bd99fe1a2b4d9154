"""What drains, rebalances and headroom tell an operator about disks, bookings and time."""

import itertools

import pytest

from hostler.cli import plans
from hostler.cli.output import Terminal
from tests.unit.conductor.api.compute.planned import (
    add_hosts,
    advance_plan,
    decided_lease,
    get_server,
    request_drain,
    reserve,
    running_server,
    serve_leases,
    show_fleet,
    show_lease,
    silence,
    with_scheduler,
)


@pytest.fixture
def api(make_api):
    return with_scheduler(make_api)


def broken(plan):
    return [each["lease_id"] for each in plan["bookings"] if each["broken"]]


def headroom(api):
    return api.admin.get("/hostler/headroom", expect=200).json["hosts"]


@pytest.mark.parametrize("body", [{}, {"keep_disks": True}, {"keep_disks": False}])
def test_a_drain_keeps_disks_unless_it_is_told_to_lose_them(api, body):
    server = running_server(api)
    api.operations.hosts.set_forced_down(server.host, True)

    plan = advance_plan(api, request_drain(api, server.host, **body))

    assert (plan["state"], plan["moves"], get_server(api, server.id).move) == (
        "incomplete",
        [],
        None,
    )
    assert "--lose-disks" in plan["stuck"][0]["reason"]
    assert show_fleet(api)[server.host]["disabled_reason"] == "drain incomplete"
    (move,) = advance_plan(api, request_drain(api, server.host, lose_disks=True))["moves"]
    assert (move["state"], move["why"]) == ("moving", "loses its local disks")
    assert show_fleet(api)[server.host]["disabled_reason"] == "draining"


def test_disks_cannot_be_both_kept_and_lost(api):
    body = {"host": "a", "keep_disks": True, "lose_disks": True}
    assert "cannot both" in api.admin.post("/hostler/drain", body, expect=400).message


def test_a_plan_says_if_its_forced_down_host_still_reports(api):
    assert request_drain(api, "a", dry_run=True)["warnings"] == []
    api.operations.hosts.set_forced_down("a", True)
    plan = request_drain(api, "a", dry_run=True)
    assert plan["host_reports"] and "still reports" in plan["warnings"][0]
    silence(api, "a")
    assert not request_drain(api, "a", dry_run=True)["host_reports"]


@pytest.mark.parametrize("flavor", ["gpu", "whole"])
def test_a_reservation_that_would_break_is_named(api, flavor):
    lease_id = reserve(api, flavor, 2, client=api.admin)

    margin = headroom(api)
    assert (margin["could_lose_any"], margin["failing"]) == (False, 2)
    assert lease_id in margin["losses"][0]["reason"]
    assert (
        broken(margin["losses"][0]) == broken(request_drain(api, "a", dry_run=True)) == [lease_id]
    )

    plan = advance_plan(api, request_drain(api, "a"))
    assert plan["state"] == "running"  # until a scheduler has had its say
    serve_leases(api)
    plan = advance_plan(api, plan)
    assert (plan["state"], broken(plan)) == ("incomplete", [lease_id])
    assert show_lease(api, lease_id)["at_risk"]


def test_a_reservation_that_can_be_booked_elsewhere_is_listed_and_waited_for(api):
    lease_id = reserve(api, "gpu", 2, client=api.admin)
    add_hosts(api, "c")
    assert headroom(api)["could_lose_any"]

    plan = advance_plan(api, request_drain(api, "a"))
    assert plan["state"] == "running"
    serve_leases(api)
    plan = advance_plan(api, plan)

    assert (plan["state"], broken(plan)) == ("done", [])
    assert [(each["lease_id"], each["servers"]) for each in plan["bookings"]] == [(lease_id, 1)]
    assert show_fleet(api)["a"]["disabled_reason"] == "drained"


def test_a_drain_gives_up_on_a_booking_that_no_scheduler_moves(api):
    lease_id = reserve(api, "gpu", 2, client=api.admin)
    add_hosts(api, "c")
    plan = advance_plan(api, request_drain(api, "a"))
    api.cloud.now += 100
    plan = advance_plan(api, plan)
    assert (plan["state"], broken(plan)) == ("incomplete", [lease_id])


def test_a_booking_and_a_server_do_not_count_on_the_same_room(make_api):
    api = with_scheduler(make_api, "a")
    server = running_server(api, "gpu")
    add_hosts(api, "a", resources=(("CUSTOM_GPU", 2),))
    lease_id = reserve(api, "gpu", client=api.admin)
    add_hosts(api, "b")

    plan = request_drain(api, "a", dry_run=True)

    assert (plan["moves"], broken(plan)) == ([], [])
    assert [(s["server_id"], lease_id in s["reason"]) for s in plan["stuck"]] == [(server.id, True)]
    assert [loss["name"] for loss in headroom(api)["losses"]] == ["a"]


def test_a_reservation_may_count_on_preempting(make_api):
    api = with_scheduler(make_api, "b")
    decided_lease(api, "whole", start="now", preemptible="yes")
    add_hosts(api, "a")
    reserve(api, "whole", client=api.admin)
    assert [each["broken"] for each in request_drain(api, "a", dry_run=True)["bookings"]] == [False]


def test_packing_empties_no_host_that_is_booked(make_api):
    api = with_scheduler(make_api, "a")
    running_server(api)
    reserve(api, "gpu", client=api.admin)
    add_hosts(api, "b", resources=())
    api.operations.hosts.set_forced_down("a", True)
    for _ in range(4):
        running_server(api)
    api.operations.hosts.set_forced_down("a", False)

    body = {"goal": "pack", "dry_run": True}
    plan = api.admin.post("/hostler/rebalance", body, expect=200).json["plan"]

    assert "a" not in {move["source"] for move in plan["moves"]}


def test_a_rebalance_leaves_a_server_that_a_reservation_is_to_join(make_api):
    api = with_scheduler(make_api, "a")
    ids = [running_server(api).id for _ in range(4)]
    reserve(api, "1", client=api.member, same_host=ids[:3])
    add_hosts(api, "b")

    plan = api.admin.post("/hostler/rebalance", {"dry_run": True}, expect=200).json["plan"]

    assert [move["server_id"] for move in plan["moves"]] == ids[3:]


def test_headroom_says_how_many_servers_a_lost_host_would_take_the_disks_of(make_api):
    api = with_scheduler(make_api, "a")
    running_server(api)
    add_hosts(api, "b", "c", storage="filer")
    assert running_server(api).host != "a"
    assert headroom(api)["servers_on_local_disks"] == 1


def test_plans_that_run_out_of_time_say_so(make_api, capsys):
    steps = [0]
    ticks = itertools.accumulate(iter(lambda: steps[0], None))
    api = with_scheduler(make_api, timer=lambda: next(ticks))
    lease_id = reserve(api, "gpu", 2, client=api.admin)
    add_hosts(api, "c")
    assert not api.admin.post("/hostler/rebalance", {"dry_run": True}).json["plan"]["cut_short"]
    steps[0] = 60

    plan = advance_plan(api, api.admin.post("/hostler/rebalance", {}, expect=202).json["plan"])
    assert (plan["moves"], plan["cut_short"]) == ([], True)
    assert "ran out of time" in plan["warnings"][0]
    for show in (plans.show_intent, plans.show_outcome):
        show(Terminal(), plan)
        assert "ran out of time" in capsys.readouterr().out
    plan = request_drain(api, "a", dry_run=True)
    assert (plan["cut_short"], broken(plan)) == (True, [lease_id])
    assert "ran out of time" in plan["bookings"][0]["reason"]
    assert headroom(api)["could_lose_any"] is None
