"""What else must go on working while a move has a claim, or has left a copy, on another host."""

import pytest

from conductor.hosts import ownership
from conductor.servers.validate import CreateRequest
from hostler.ledger import hosts, schema
from hostler.model.guests import Operation, OwnershipReply, OwnershipRequest, Power
from hostler.model.servers import Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.moves.bench import COLD, EVACUATION, LIVE, RESIZE, MoveBench, delete

LAN = values.new_id()


def evacuated(bench, **fields):
    x = bench.begin(bench.boot(**fields), EVACUATION)
    bench.run(x)
    return x


def test_a_host_that_returns_during_an_evacuation_may_not_obey_an_old_start(bench):
    x = bench.boot()
    bench.act(x, Operation.HARD_REBOOT)
    queued = bench.command(x)
    bench.run_to(bench.begin(x, EVACUATION), Task.ARRIVING)
    assert bench.register("a").void[x] >= queued.generation
    assert bench.register("b").void[x] < bench.command(x).generation
    bench.run(x)


@pytest.mark.parametrize("set_up_again", [False, True])
def test_a_lost_destination_may_not_start_a_guest_that_is_going_back(bench, set_up_again):
    x = bench.run_to(bench.begin(bench.boot(), COLD), Task.ARRIVING)
    queued = bench.command(x)
    bench.force_down("b")
    if set_up_again:
        bench.operations.hosts.set_forced_down("b", False)
    assert bench[x].task is Task.RESTORING
    for _ in range(2):  # the first answer may be lost
        assert bench.register("b").void[x] >= queued.generation


def test_a_host_that_is_up_again_may_not_finish_a_resize_that_was_given_up(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), Task.ARRIVING)
    queued = bench.command(x)
    bench.force_down("a")
    bench.operations.hosts.set_forced_down("a", False)
    assert bench[x].move is None
    assert bench.register("a").void[x] >= queued.generation


def test_a_lost_destination_that_is_waited_for_may_answer(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    bench.force_down("a")
    bench.force_down("b")
    awaited = bench.command(x)
    assert (awaited.host, bench.register("b").void[x]) == ("b", awaited.generation - 1)


def test_an_evacuated_server_can_be_rebuilt_while_its_old_host_is_away(bench):
    x = evacuated(bench)
    order = CreateRequest(caller=MEMBER, name="vm", flavor_id=None, image_id=values.IMAGE.id)
    rebuilding = bench.operations.rebuilds.accept(order, bench[x], lambda tx: None)
    assert (rebuilding.task, rebuilding.host) == (Task.REBUILDING, "b")
    bench.finish(rebuilding)


def test_an_evacuated_server_is_resumed_when_its_new_host_reboots(bench):
    x = evacuated(bench)
    bench.reboot("b")
    bench.run(x)
    assert bench.hosts.of(x)["b"].power is Power.RUNNING


@pytest.mark.parametrize("host_goes_first", [True, False])
def test_an_evacuated_servers_address_is_free_once_it_and_its_old_host_are_deleted(
    ledger, host_goes_first
):
    bench = MoveBench(ledger, **{"network.lan": {"id": LAN, "cidr": "10.0.0.0/29"}})
    x = evacuated(bench, networks=(LAN,))
    acts = [
        lambda: delete(bench, x),
        lambda: ledger.write(lambda t: ownership.remove_host(t, "a")),
    ]
    held = []
    for act in reversed(acts) if host_goes_first else acts:
        act()
        held.append(len(bench.read(lambda db: db.execute(schema.addresses.select()).all())))
    assert (held, bench.codes()) == ([1, 0], [])


@pytest.mark.parametrize("end", "ab")
@pytest.mark.parametrize("task", [Task.ARRIVING, Task.DISCARDING])
def test_an_agent_that_takes_over_either_end_must_show_its_copy(bench, task, end):
    x = bench.run_to(bench.begin(bench.boot(), COLD), task)
    bench.ledger.write(lambda tx: hosts.mark_unheard(tx, [f"agent-{end}"]))

    def call(**shown):
        return bench.endpoint.acquire_hosts(OwnershipRequest("heir", "new", (end,), shown))

    assert call() == OwnershipReply(show=(end,))
    assert x in call(**{end: ()}).refusal
    bench.register(end)
    delete(bench, x)
