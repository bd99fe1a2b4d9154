import threading
from contextlib import suppress

import pytest

from conductor.cells.health import CellHealth
from conductor.cells.senders import CellSenders
from conductor.hosts.liveness import Liveness
from hostler.ledger import hosts
from hostler.ledger.hosts import services
from hostler.model.errors import Unavailable
from tests.support import values
from tests.support.conductors import Bench

CELLS = {"a": "east", "b": "west", "c": "west"}


@pytest.fixture
def bench(ledger):
    return in_cells(Bench(ledger))


def in_cells(bench):
    for host, cell in CELLS.items():
        register(bench, host, cell)
    return bench


def register(bench, host, cell):
    claimed = values.registration(
        host, f"agent-{host}", values.inventory(), (), cell="its own word"
    )
    bench.endpoint_in(cell).register(claimed)


def conductor(bench, declared=("east", "west")):
    return CellHealth(bench.conf, bench.ledger, declared)


def run(bench, seconds, reaching):
    """`reaching` has the cells that each conductor reaches."""
    for _ in range(seconds):
        bench.now += 1
        for reach, cells in reaching.items():
            for cell in cells.split():
                reach.probe(cell, lambda: None)
            reach.judge()


def down(bench):
    found = "".join(host.name for host in bench.read(hosts.get_all) if not host.up)
    assert found == "".join(each.name for each in bench.read(services.find, 0) if not each.up)
    return found


def test_a_cell_is_cut_off_while_nobody_reaches_it(any_ledger):
    bench = in_cells(Bench(any_ledger))
    reach = conductor(bench)
    run(bench, 10, {reach: "default east west"})
    run(bench, 5, {reach: "default east"})
    assert down(bench) == ""
    run(bench, 1, {reach: "default east"})
    assert down(bench) == "bc"
    run(bench, 1, {reach: "default east west"})
    assert down(bench) == ""
    assert not bench.endpoint_in("west").heartbeat("agent-b", "").register_again


def test_after_a_long_outage_a_cells_hosts_must_register_again(bench):
    reach = conductor(bench)
    run(bench, 70, {reach: "default east"})
    run(bench, 1, {reach: "default east west"})
    assert down(bench) == "bc"
    assert bench.endpoint_in("west").heartbeat("agent-b", "").register_again
    register(bench, "b", "west")
    assert down(bench) == "c"


@pytest.mark.parametrize("left", ["", "default"])
def test_nothing_is_cut_off_when_every_cell_with_hosts_is_lost(bench, left):
    reach = conductor(bench)
    run(bench, 10, {reach: "default east west"})
    run(bench, 1, {reach: f"{left} east"})  # they do not fail in the same instant
    for _ in range(70):
        run(bench, 1, {reach: left})
        assert down(bench) == ""


def test_the_loss_of_the_last_cell_makes_requests_wait_for_any(bench):
    reach = conductor(bench)
    run(bench, 10, {reach: "default east"})
    assert down(bench) == "bc"
    run(bench, 10, {reach: "default"})
    assert down(bench) == ""
    run(bench, 1, {reach: "default west"})
    assert down(bench) == "a"


def test_the_control_planes_own_cell_is_never_cut_off(bench):
    register(bench, "c", "default")
    run(bench, 70, {conductor(bench): "east west"})
    assert down(bench) == ""


def test_a_conductors_own_stall_counts_against_no_cell(bench):
    reach = conductor(bench)
    run(bench, 10, {reach: "default east west"})
    bench.now += 100
    run(bench, 4, {reach: "default east"})
    assert down(bench) == ""


def test_one_conductor_in_reach_is_enough_and_gets_the_first_turn_to_send(bench):
    whole, impaired = conductor(bench), conductor(bench)
    run(bench, 20, {whole: "default east west", impaired: "default east"})
    assert (down(bench), whole.outdone, impaired.outdone) == ("", False, True)

    server = bench.place("b")
    bench.driven.clear()
    bench.now += bench.conf.conductor.resend_interval * 1.25
    bench.reconciler.drive_stalled(impaired.outdone)
    assert bench.driven == []
    bench.reconciler.drive_stalled(whole.outdone)
    assert bench.driven == [(server.id, server.task)]


def test_a_cell_that_no_conductor_declares_is_cut_off(bench):
    register(bench, "a", "default")
    run(bench, 10, {conductor(bench, declared=()): "default"})
    assert down(bench) == "bc"


def test_silence_counts_only_in_a_cell_that_can_be_heard(bench):
    def frozen():
        raise Unavailable

    watches = [
        Liveness(bench.conf, bench.ledger, ping, cell)
        for cell, ping in (("default", lambda: None), ("east", lambda: None), ("west", frozen))
    ]
    for _ in range(8):
        bench.now += 10
        for watch in watches:
            with suppress(Unavailable):
                watch.check()
    assert down(bench) == "a"


def test_a_host_follows_the_broker_that_its_agent_is_heard_on(bench):
    assert bench.host("a").cell == "east"
    assert bench.endpoint_in("north").heartbeat("agent-a", "").register_again
    register(bench, "a", "north")
    assert bench.host("a").cell == "north"
    assert not bench.endpoint_in("north").heartbeat("agent-a", "").register_again


def test_a_frozen_sender_holds_up_no_other():
    class Client:
        def __init__(self):
            self.entered, self.thawed = threading.Event(), threading.Event()

        def perform(self, load):
            self.entered.set()
            assert self.thawed.wait(60)

    frozen, other = Client(), Client()
    lanes = CellSenders({"default": frozen, "east": other})
    lanes.send("default", [])
    assert frozen.entered.wait(60)
    lanes.send("unknown", [])
    lanes.send("east", [])
    assert other.entered.wait(60)
    frozen.thawed.set()
    other.thawed.set()
    lanes.stop()
