"""Leases that run now, wait in line or are reserved ahead."""

import json

import pytest

from hostler.cli.client import Refused
from hostler.cli.lease.display import seconds_of
from hostler.ledger import leases as ledger_leases
from tests.support.waiting import until

SOON = "+00:00:10"


@pytest.mark.databases("maria")
@pytest.mark.hosts(a="2c/2G")
def test_a_reservation_keeps_boots_out_and_suspends_a_preemptible_lease(cloud):
    user, hypervisor = cloud.member, cloud.hypervisor(cloud.host("a"))
    batch = user.lease("1c/64M", start="best_effort", preemptible=True)
    (guest,) = batch["servers"]
    assert cloud.settled(guest).status == "ACTIVE"

    distant = user.lease("2c/1G", start="+01:00:00", duration="01:00:00")
    assert (distant["state"], distant["firm"]) == ("reserved", True)
    assert user.boot("1c/64M").status == "ERROR"  # though a CPU is free for an hour
    with pytest.raises(Refused, match="409"):
        user.lease("1c/64M", start="+01:30:00", duration="01:00:00")
    assert cloud.lease(batch)["preempted_at"] < distant["start"]
    user.cancel(distant)
    cloud.await_lease(batch, preempted_at=None)

    near = user.lease("2c/1G", start=SOON, duration="01:00:00")
    (booked,) = near["servers"]
    assert cloud.settled(booked).status == "ACTIVE"
    assert cloud.lease(near)["started_at"] >= near["start"]
    assert cloud.server(guest).status == "SUSPENDED"
    cloud.await_lease(batch, state="suspended")  # it follows its servers in a later commit
    assert hypervisor.guests() == {guest: "suspended", booked: "running"}
    assert cloud.violations() == []

    user.cancel(near)
    cloud.await_lease(batch, state="running", preemptions=1)
    assert cloud.settled(guest).status == "ACTIVE"
    assert hypervisor.guests() == {guest: "running"}


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="2c/2G", b="2c/2G")
def test_a_reservation_leaves_a_failed_host_or_is_at_risk(cloud):
    a, b = cloud.host("a"), cloud.host("b")
    with cloud.only(a):
        lease = cloud.member.lease("2c/2G", start="+01:00:00", duration="01:00:00")
        cloud.update_service(a, forced_down=True)
        at_risk = cloud.await_lease(lease, state="reserved", at_risk=True, firm=False)
        assert at_risk["reason"]
        assert a not in json.dumps(at_risk)
    cloud.await_lease(lease, state="reserved", at_risk=False, firm=True, reason=None)

    # Its room is now on b, and only there.
    assert cloud.member.boot().status == "ERROR"
    cloud.update_service(a, forced_down=False)
    assert cloud.member.boot("2c/2G").host == a
    cloud.member.cancel(lease)
    assert cloud.member.boot("2c/2G").host == b


@pytest.mark.databases("sqlite")
@pytest.mark.processes(schedulers=1, conductors=1, agents=1)
@pytest.mark.hosts(a="1c/1G")
def test_a_reservation_that_fell_due_while_all_services_were_down_starts(cloud):
    lease = cloud.member.lease(start=SOON, duration="01:00:00")
    for name in ("scheduler-1", "conductor-1", "compute-agent-1"):
        cloud.plane.halt(name)
    until(lambda: cloud.now > seconds_of(lease["start"]) + 1, "its start to pass")
    with cloud.plane.ledger.read() as db:
        assert ledger_leases.get_many(db, [lease["id"]])[lease["id"]].state == "reserved"

    cloud.plane.revive()
    cloud.await_lease(lease, state="running", ends_at=lease["expected_end"])
    assert cloud.settled(lease["servers"][0]).status == "ACTIVE"
    assert cloud.guests() == {cloud.host("a"): lease["servers"]}


@pytest.mark.hosts(a="2c/2G")
def test_a_preemption_that_waits_for_a_move_goes_on_when_the_move_is_refused(cloud):
    batch = cloud.member.lease("2c/1G", start="best_effort", preemptible=True)
    (guest,) = batch["servers"]
    cloud.settled(guest)
    with cloud.network.dropping("place"):
        cloud.admin.act(guest, "migrate")
        cloud.member.lease("2c/1G", start=SOON, duration="01:00:00")
        cloud.await_lease(batch, state="vacating")
    cloud.await_lease(batch, state="suspended")
