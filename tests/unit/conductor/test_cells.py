import threading
from contextlib import suppress

import pytest

from conductor.cells import CellHealth, CellSenders
from conductor.hosts.ownership import Liveness
from hostler.ledger import hosts
from hostler.ledger.hosts import processes
from hostler.model.errors import Unavailable
from tests.support import values
from tests.support.manual import (
    cloud_with_hosts,
    driven_tasks,
    get_host,
    place_server,
    reconciler,
)

CELLS = {"a": "east", "b": "west", "c": "west"}


@pytest.fixture
def cloud(make_cloud):
    return in_cells(cloud_with_hosts(make_cloud))


def in_cells(cloud):
    for host, cell in CELLS.items():
        register(cloud, host, cell)
    return cloud


def register(cloud, host, cell):
    claimed = values.registration(
        host, f"agent-{host}", values.inventory(), (), cell="its own word"
    )
    cloud.endpoint_in(cell).register(claimed)


def conductor(cloud, declared=("east", "west")):
    return CellHealth(cloud.conf, cloud.ledger, declared)


def run(cloud, seconds, reaching):
    """`reaching` has the cells that each conductor reaches."""
    for _ in range(seconds):
        cloud.now += 1
        for reach, cells in reaching.items():
            for cell in cells.split():
                reach.probe(cell, lambda: None)
            reach.judge()


def down(cloud):
    found = "".join(host.name for host in cloud.read(hosts.get_all) if not host.up)
    assert found == "".join(each.name for each in cloud.read(processes.services, 0) if not each.up)
    return found


def test_a_cell_is_cut_off_while_nobody_reaches_it(make_cloud, any_ledger):
    cloud = in_cells(cloud_with_hosts(make_cloud, any_ledger))
    reach = conductor(cloud)
    run(cloud, 10, {reach: "default east west"})
    run(cloud, 5, {reach: "default east"})
    assert down(cloud) == ""
    run(cloud, 1, {reach: "default east"})
    assert down(cloud) == "bc"
    run(cloud, 1, {reach: "default east west"})
    assert down(cloud) == ""
    assert not cloud.endpoint_in("west").heartbeat("agent-b", "").register_again


def test_after_a_long_outage_a_cells_hosts_must_register_again(cloud):
    reach = conductor(cloud)
    run(cloud, 70, {reach: "default east"})
    run(cloud, 1, {reach: "default east west"})
    assert down(cloud) == "bc"
    assert cloud.endpoint_in("west").heartbeat("agent-b", "").register_again
    register(cloud, "b", "west")
    assert down(cloud) == "c"


@pytest.mark.parametrize("left", ["", "default"])
def test_nothing_is_cut_off_when_every_cell_with_hosts_is_lost(cloud, left):
    reach = conductor(cloud)
    run(cloud, 10, {reach: "default east west"})
    run(cloud, 1, {reach: f"{left} east"})  # they do not fail in the same instant
    for _ in range(70):
        run(cloud, 1, {reach: left})
        assert down(cloud) == ""


def test_the_loss_of_the_last_cell_makes_requests_wait_for_any(cloud):
    reach = conductor(cloud)
    run(cloud, 10, {reach: "default east"})
    assert down(cloud) == "bc"
    run(cloud, 10, {reach: "default"})
    assert down(cloud) == ""
    run(cloud, 1, {reach: "default west"})
    assert down(cloud) == "a"


def test_the_control_planes_own_cell_is_never_cut_off(cloud):
    register(cloud, "c", "default")
    run(cloud, 70, {conductor(cloud): "east west"})
    assert down(cloud) == ""


def test_a_conductors_own_stall_counts_against_no_cell(cloud):
    reach = conductor(cloud)
    run(cloud, 10, {reach: "default east west"})
    cloud.now += 100
    run(cloud, 4, {reach: "default east"})
    assert down(cloud) == ""


def test_one_conductor_in_reach_is_enough_and_gets_the_first_turn_to_send(cloud):
    whole, impaired = conductor(cloud), conductor(cloud)
    run(cloud, 20, {whole: "default east west", impaired: "default east"})
    assert (down(cloud), whole.outdone, impaired.outdone) == ("", False, True)

    server = place_server(cloud, "b")
    cloud.driven.clear()
    cloud.now += cloud.conf.conductor.resend_interval * 1.25
    reconciler(cloud).drive_stalled(impaired.outdone)
    assert cloud.driven == []
    reconciler(cloud).drive_stalled(whole.outdone)
    assert driven_tasks(cloud) == [(server.id, server.task)]


def test_a_cell_that_no_conductor_declares_is_cut_off(cloud):
    register(cloud, "a", "default")
    run(cloud, 10, {conductor(cloud, declared=()): "default"})
    assert down(cloud) == "bc"


def test_silence_counts_only_in_a_cell_that_can_be_heard(cloud):
    def frozen():
        raise Unavailable

    watches = [
        Liveness(cloud.conf, cloud.ledger, ping, cell)
        for cell, ping in (("default", lambda: None), ("east", lambda: None), ("west", frozen))
    ]
    for _ in range(8):
        cloud.now += 10
        for watch in watches:
            with suppress(Unavailable):
                watch.check()
    assert down(cloud) == "a"


def test_a_host_follows_the_broker_that_its_agent_is_heard_on(cloud):
    assert get_host(cloud, "a").cell == "east"
    assert cloud.endpoint_in("north").heartbeat("agent-a", "").register_again
    register(cloud, "a", "north")
    assert get_host(cloud, "a").cell == "north"
    assert not cloud.endpoint_in("north").heartbeat("agent-a", "").register_again


def test_a_frozen_sender_holds_up_no_other():
    class Client:
        def __init__(self):
            self.entered, self.thawed = threading.Event(), threading.Event()

        def perform(self, load):
            self.entered.set()
            assert self.thawed.wait(60)

    frozen, other = Client(), Client()
    senders = CellSenders({"default": frozen, "east": other})
    senders.send("default", [])
    assert frozen.entered.wait(60)
    senders.send("unknown", [])
    senders.send("east", [])
    assert other.entered.wait(60)
    frozen.thawed.set()
    other.thawed.set()
    senders.stop()
