"""What else must go on working while a move has a claim, or has left a copy, on another host."""

import pytest

from conductor.hosts import ownership
from conductor.servers.validate import CreateRequest
from hostler.ledger import hosts, schema
from hostler.model.guests import Operation, OwnershipReply, OwnershipRequest, Power
from hostler.model.servers import Task
from tests.support import values
from tests.support.manual import MEMBER, finish_task, get_server
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    LIVE,
    RESIZE,
    audit_codes,
    begin_move,
    boot,
    cloud_for_moves,
    delete,
    force_down,
    next_command,
    reboot_host,
    register_with_guests,
    request_action,
    run_all,
    run_to,
)

LAN = values.new_id()


def evacuated(cloud, **fields):
    x = begin_move(cloud, boot(cloud, **fields), EVACUATION)
    run_all(cloud, x)
    return x


def test_a_host_that_returns_during_an_evacuation_may_not_obey_an_old_start(cloud):
    x = boot(cloud)
    request_action(cloud, x, Operation.HARD_REBOOT)
    queued = next_command(cloud, x)
    run_to(cloud, begin_move(cloud, x, EVACUATION), Task.ARRIVING)
    assert register_with_guests(cloud, "a").void[x] >= queued.generation
    assert register_with_guests(cloud, "b").void[x] < next_command(cloud, x).generation
    run_all(cloud, x)


@pytest.mark.parametrize("set_up_again", [False, True])
def test_a_lost_destination_may_not_start_a_guest_that_is_going_back(cloud, set_up_again):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), Task.ARRIVING)
    queued = next_command(cloud, x)
    force_down(cloud, "b")
    if set_up_again:
        cloud.operations.hosts.set_forced_down("b", False)
    assert get_server(cloud, x).task is Task.RESTORING
    for _ in range(2):  # the first answer may be lost
        assert register_with_guests(cloud, "b").void[x] >= queued.generation


def test_a_host_that_is_up_again_may_not_finish_a_resize_that_was_given_up(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), Task.ARRIVING)
    queued = next_command(cloud, x)
    force_down(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", False)
    assert get_server(cloud, x).move is None
    assert register_with_guests(cloud, "a").void[x] >= queued.generation


def test_a_lost_destination_that_is_waited_for_may_answer(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    force_down(cloud, "a")
    force_down(cloud, "b")
    awaited = next_command(cloud, x)
    assert (awaited.host, register_with_guests(cloud, "b").void[x]) == ("b", awaited.generation - 1)


def test_an_evacuated_server_can_be_rebuilt_while_its_old_host_is_away(cloud):
    x = evacuated(cloud)
    create_request = CreateRequest(
        caller=MEMBER, name="vm", flavor_id=None, image_id=values.IMAGE.id
    )
    rebuilding = cloud.operations.servers.rebuild(
        create_request, get_server(cloud, x), lambda tx: None
    )
    assert (rebuilding.task, rebuilding.host) == (Task.REBUILDING, "b")
    finish_task(cloud, rebuilding)


def test_an_evacuated_server_is_resumed_when_its_new_host_reboots(cloud):
    x = evacuated(cloud)
    reboot_host(cloud, "b")
    run_all(cloud, x)
    assert cloud.agents.of(x)["b"].power is Power.RUNNING


@pytest.mark.parametrize("host_goes_first", [True, False])
def test_an_evacuated_servers_address_is_free_once_it_and_its_old_host_are_deleted(
    make_cloud, ledger, host_goes_first
):
    cloud = cloud_for_moves(make_cloud, **{"network.lan": {"id": LAN, "cidr": "10.0.0.0/29"}})
    x = evacuated(cloud, networks=(LAN,))
    acts = [
        lambda: delete(cloud, x),
        lambda: ledger.write(lambda t: ownership.remove_host(t, "a")),
    ]
    held = []
    for act in reversed(acts) if host_goes_first else acts:
        act()
        held.append(
            len(cloud.read(lambda db: db.execute(schema.networking.fixed_ips.select()).all()))
        )
    assert (held, audit_codes(cloud)) == ([1, 0], [])


@pytest.mark.parametrize("end", "ab")
@pytest.mark.parametrize("task", [Task.ARRIVING, Task.DISCARDING])
def test_an_agent_that_takes_over_either_end_must_show_its_copy(cloud, task, end):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), task)
    cloud.ledger.write(lambda tx: hosts.mark_unheard(tx, [f"agent-{end}"]))

    def call(**shown):
        return cloud.endpoint.acquire_hosts(OwnershipRequest("heir", "new", (end,), shown))

    assert call() == OwnershipReply(show=(end,))
    assert x in call(**{end: ()}).refusal
    register_with_guests(cloud, end)
    delete(cloud, x)
