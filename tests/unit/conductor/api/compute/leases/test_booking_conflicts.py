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
from tests.unit.conductor.api.compute.planned import (
    add_hosts,
    decided_lease,
    decided_server,
    reserve,
    running_server,
    show_fleet,
    show_lease,
    with_scheduler,
)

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
def api(make_api):
    return with_scheduler(make_api, [HOST])


def explain(client, server):
    return client.get(f"/hostler/explain/{server.id}", expect=200).json["refusal"]


@pytest.mark.parametrize("kind", SIZES)
def test_the_duration_that_a_refusal_gives_fits(make_api, ledger, kind):
    api = with_scheduler(make_api, [HOST], **(NUMA if kind in ("pins", "pages") else {}))
    ledger.write(lambda tx: flavors.add(tx, SIZES[kind]))
    size = SIZES[kind].id
    lease_id = reserve(api, size)

    refused = decided_server(api, size)

    assert refused.fault.message.endswith(
        f"that room is booked from 2030-01-01T02:00:00Z for reservation class ({lease_id}). "
        "It would fit with a duration of at most 01:59:00."
    )
    refusal = explain(api.admin, refused)
    assert "booked" in refusal["misses"][0]["unmet"][0]["has"]
    assert (refusal["suggestion"]["setting"], refusal["booking"]["host"]) == ("duration", HOST)
    api.cloud.now += 15
    shorter = decided_lease(api, size, duration=refusal["suggestion"]["value"])
    assert show_lease(api, shorter)["state"] == "running"


def test_a_member_learns_nothing_of_another_projects_booking(api):
    lease_id = reserve(api, "gpu", client=api.admin, name="secret")

    refused = decided_server(api, "gpu")

    told = [explain(api.member, refused), api.member.get(f"/servers/{refused.id}").json]
    assert "booked from 2030-01-01T02:00:00Z for a reservation." in told[0]["message"]
    assert told[0]["booking"]["fits_for"] == 7140
    for secret in (lease_id, "secret", ADMIN_PROJECT, HOST):
        assert secret not in json.dumps(told)
        assert secret in explain(api.admin, refused)["detail"]


def test_the_longest_duration_on_any_host_is_given(api):
    for hours in (1, 5, 3):
        add_hosts(api, f"host-{hours}")
    api.operations.hosts.set_forced_down(HOST, True)
    ids = {
        hours: decided_lease(api, "gpu", client=api.admin, start=f"+0{hours}:00:00")
        for hours in (1, 5, 3)
    }
    reserve(api, "1", start="+04:00:00")  # not in its way

    booking = explain(api.admin, decided_server(api, "gpu"))["booking"]

    assert (booking["lease_id"], booking["fits_for"]) == (ids[5], 5 * 3600 - 60)


def test_a_booking_is_not_blamed_for_room_that_is_claimed(api):
    running_server(api, "gpu")
    reserve(api, "1")
    refusal = explain(api.admin, decided_server(api, "gpu"))
    assert refusal["booking"] is None and "duration" not in refusal["message"]


def test_a_dry_run_and_a_lease_are_told_the_same(api):
    lease_id = reserve(api, "gpu")

    dry_run = api.admin.post("/hostler/explain", {"flavor_id": "gpu"}, expect=200).json
    assert dry_run["refusal"]["booking"]["lease_id"] == lease_id
    for terms, ending in (
        ({"duration": "03:00:00"}, "a duration of at most 01:59:00."),
        ({"start": "+01:30:00", "duration": "01:00:00"}, "a duration of at most 00:30:00."),
        ({"start": "+02:30:00", "duration": "01:00:00"}, f"({lease_id})."),
    ):
        reason = show_lease(api, decided_lease(api, "gpu", **terms))["reason"]
        assert lease_id in reason and reason.endswith(ending)


def test_a_refused_move_names_the_booking(api):
    server = running_server(api, "gpu")
    add_hosts(api, "other")
    lease_id = reserve(api, "gpu", client=api.admin)
    api.admin.post(f"/servers/{server.id}/action", {"migrate": None}, expect=202)

    api.cloud.placer.place([[server.id]])

    refusal = explain(api.admin, server)
    assert refusal["message"].endswith("for a reservation. It is free for only 01:59:00.")
    assert lease_id in refusal["detail"] and refusal["suggestion"] is None


def test_the_fleet_shows_the_most_that_is_booked_at_one_time(api):
    assert "booked" not in show_fleet(api)[HOST]
    first = reserve(api, "gpu")
    reserve(api, "1", 2, start="+02:30:00")
    reserve(api, "gpu", start="+03:00:00")

    host = show_fleet(api)[HOST]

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
