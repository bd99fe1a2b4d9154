"""A refusal that a booking causes names it, and the duration that would fit."""

import io
import json

import pytest

from hostler.cli import fleet
from hostler.cli.output import Terminal
from hostler.ledger import flavors
from hostler.model.topology import Cell, Pool
from tests.support import values
from tests.support.api import ADMIN_PROJECT
from tests.unit.conductor.api.compute.planned import Planned

HOST = "kvm-one"
SIZES = {
    "cpu": values.flavor(8),
    "memory": values.flavor(1, 12_000),
    "disk": values.flavor(1, 1024, 900),
    "custom": values.flavor(extra_specs={"resources:CUSTOM_GPU": "1"}),
    "pins": values.flavor(4, extra_specs={"hw:cpu_policy": "dedicated"}),
    "pages": values.flavor(1, 2048, extra_specs={"hw:mem_page_size": "2MB"}),
}
NUMA = {
    "cells": (Cell(0, tuple((n,) for n in range(8)), (Pool(4, 3_670_016), Pool(2048, 1024))),),
    "cpu_dedicated_set": frozenset(range(4)),
    "cpu_shared_set": frozenset(range(4, 8)),
}


@pytest.fixture
def cloud(ledger, tmp_path):
    return Planned(ledger, tmp_path, [HOST])


def explain(client, server):
    return client.get(f"/hostler/explain/{server.id}", expect=200).json["refusal"]


@pytest.mark.parametrize("kind", SIZES)
def test_the_duration_that_a_refusal_gives_fits(ledger, tmp_path, kind):
    cloud = Planned(ledger, tmp_path, [HOST], **(NUMA if kind in ("pins", "pages") else {}))
    ledger.write(lambda tx: flavors.add(tx, SIZES[kind]))
    size = SIZES[kind].id
    lease_id = cloud.reserve(size)

    refused = cloud.decided(size)

    assert refused.fault.message.endswith(
        f"that room is booked from 2030-01-01T02:00:00Z for reservation class ({lease_id}). "
        "It would fit with a duration of at most 01:59:00."
    )
    refusal = explain(cloud.admin, refused)
    assert "booked" in refusal["misses"][0]["unmet"][0]["has"]
    assert (refusal["suggestion"]["setting"], refusal["booking"]["host"]) == ("duration", HOST)
    cloud.now += 15
    shorter = cloud.lease(size, duration=refusal["suggestion"]["value"])
    assert cloud.shown(shorter)["state"] == "running"


def test_a_member_learns_nothing_of_another_projects_booking(cloud):
    lease_id = cloud.reserve("gpu", client=cloud.admin, name="secret")

    refused = cloud.decided("gpu")

    told = [explain(cloud.member, refused), cloud.member.get(f"/servers/{refused.id}").json]
    assert "booked from 2030-01-01T02:00:00Z for a reservation." in told[0]["message"]
    assert told[0]["booking"]["fits_for"] == 7140
    for secret in (lease_id, "secret", ADMIN_PROJECT, HOST):
        assert secret not in json.dumps(told)
        assert secret in explain(cloud.admin, refused)["detail"]


def test_the_longest_duration_on_any_host_is_given(cloud):
    for hours in (1, 5, 3):
        cloud.add_hosts(f"host-{hours}")
    cloud.operations.hosts.set_forced_down(HOST, True)
    ids = {
        hours: cloud.lease("gpu", client=cloud.admin, start=f"+0{hours}:00:00")
        for hours in (1, 5, 3)
    }
    cloud.reserve("1", start="+04:00:00")  # not in its way

    booking = explain(cloud.admin, cloud.decided("gpu"))["booking"]

    assert (booking["lease_id"], booking["fits_for"]) == (ids[5], 5 * 3600 - 60)


def test_a_booking_is_not_blamed_for_room_that_is_claimed(cloud):
    cloud.running("gpu")
    cloud.reserve("1")
    refusal = explain(cloud.admin, cloud.decided("gpu"))
    assert refusal["booking"] is None and "duration" not in refusal["message"]


def test_a_dry_run_and_a_lease_are_told_the_same(cloud):
    lease_id = cloud.reserve("gpu")

    dry_run = cloud.admin.post("/hostler/explain", {"flavor_id": "gpu"}, expect=200).json
    assert dry_run["refusal"]["booking"]["lease_id"] == lease_id
    for terms, ending in (
        ({"duration": "03:00:00"}, "a duration of at most 01:59:00."),
        ({"start": "+01:30:00", "duration": "01:00:00"}, "a duration of at most 00:30:00."),
        ({"start": "+02:30:00", "duration": "01:00:00"}, f"({lease_id})."),
    ):
        reason = cloud.shown(cloud.lease("gpu", **terms))["reason"]
        assert lease_id in reason and reason.endswith(ending)


def test_a_refused_move_names_the_booking(cloud):
    server = cloud.running("gpu")
    cloud.add_hosts("other")
    lease_id = cloud.reserve("gpu", client=cloud.admin)
    cloud.admin.post(f"/servers/{server.id}/action", {"migrate": None}, expect=202)

    cloud.placer.place([[server.id]])

    refusal = explain(cloud.admin, server)
    assert refusal["message"].endswith("for a reservation. It is free for only 01:59:00.")
    assert lease_id in refusal["detail"] and refusal["suggestion"] is None


def test_the_fleet_shows_the_most_that_is_booked_at_one_time(cloud):
    assert "booked" not in cloud.fleet()[HOST]
    first = cloud.reserve("gpu")
    cloud.reserve("1", 2, start="+02:30:00")
    cloud.reserve("gpu", start="+03:00:00")

    host = cloud.fleet()[HOST]

    assert host["booked"] == {"vcpus": 3, "memory_mb": 3072, "disk_mb": 3072, "CUSTOM_GPU": 1}
    assert [each["servers"] for each in host["bookings"]] == [1, 2, 1]
    assert host["bookings"][0]["lease_id"] == first
    terminal = Terminal()
    terminal.file = io.StringIO()
    fleet.show(terminal, [host])
    assert (
        "booked for class and 2 other leases from 2030-01-01T02:00:00Z: "
        "vCPUs 3, Memory GiB 3, Disk GiB 3, CUSTOM_GPU 1"
    ) in terminal.file.getvalue()
