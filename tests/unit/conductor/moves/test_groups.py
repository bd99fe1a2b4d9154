"""Members of hard groups that move, alone or together."""

import pytest

from hostler.model.errors import Invalid
from hostler.model.guests import Operation
from hostler.model.server_groups import violates
from hostler.model.servers import Task
from tests.support.manual import add_group, get_server
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    LIVE,
    abort,
    begin_group_move,
    begin_move,
    boot,
    end_of_move,
    force_down,
    next_command,
    perform,
    request_action,
    run_all,
    run_to,
    take_step,
)

each = pytest.mark.parametrize


def passes_late_check(cloud, id_):
    command = next_command(cloud, id_)
    assert command.in_hard_group
    check = cloud.endpoint.check_group(command.host, id_, command.generation)
    return not violates(check.group, command.host, check.peers, check.domains)


@each("kind", [COLD, LIVE, EVACUATION])
def test_of_two_that_must_stay_apart_only_one_gets_the_last_host(cloud, kind):
    group = add_group(cloud, "anti-affinity")
    ids = [boot(cloud, host, group_id=group) for host in "ab"]
    for id_ in ids:
        begin_move(cloud, id_, kind, host=None, auto_confirm=True)
    cloud.placer.place([ids])
    assert [passes_late_check(cloud, id_) for id_ in ids if get_server(cloud, id_).move] == [True]
    run_all(cloud, *ids)
    ends = [end_of_move(cloud, id_) for id_ in ids]
    assert sorted((status == "error", host == "c") for status, host, _ in ends) == [
        (False, True),
        (True, False),
    ]


def move_group(cloud, kind, count=2):
    group = add_group(cloud, "affinity")
    ids = [boot(cloud, group_id=group) for _ in range(count)]
    if kind is EVACUATION:
        force_down(cloud, "a")
    begin_group_move(cloud, ids, kind, preferred_host="b")
    take_step(cloud, ids[0])
    assert all(passes_late_check(cloud, id_) for id_ in ids)
    return ids


def with_one_arrived(cloud, kind):
    x, y = move_group(cloud, kind)
    take_step(cloud, x)
    take_step(cloud, y)
    run_all(cloud, x)
    assert (get_server(cloud, x).host, get_server(cloud, x).task) == ("b", Task.AWAITING_GROUP)
    cloud.agents.done.clear()
    return x, y


@each("kind", [COLD, LIVE, EVACUATION])
def test_none_leaves_before_all_are_prepared(cloud, kind):
    x, y = move_group(cloud, kind)
    assert (run_all(cloud, x), get_server(cloud, x).task) == ("prepare b", Task.AWAITING_GROUP)
    run_all(cloud, x, y)
    assert [end_of_move(cloud, id_)[1:] for id_ in (x, y)] == [("b", "active")] * 2


@each("kind", [COLD, LIVE, EVACUATION])
def test_none_leaves_if_one_cannot_be_prepared(cloud, kind):
    x, y, z = move_group(cloud, kind, 3)
    take_step(cloud, x)
    take_step(cloud, y, fail=True)
    assert "send" not in run_all(cloud, x, y, z)
    assert {end_of_move(cloud, id_) for id_ in (x, y, z)} == {("error", "a", "active")}


@each(
    ("kind", "way_back"),
    [
        (COLD, "stop b, restore a, discard b"),
        (LIVE, "discard a, prepare a, send b, arrive a, discard b"),
    ],
)
def test_one_that_has_arrived_goes_back_if_another_fails(cloud, kind, way_back):
    x, y = with_one_arrived(cloud, kind)
    take_step(cloud, y, fail=True)
    cloud.agents.done.clear()
    assert run_all(cloud, x) == way_back
    run_all(cloud, y)
    assert [end_of_move(cloud, id_)[1:] for id_ in (x, y)] == [("a", "active")] * 2


def test_one_that_left_too_soon_to_be_stopped_goes_back(cloud):
    x, y = move_group(cloud, LIVE)
    take_step(cloud, x)
    take_step(cloud, y)
    perform(cloud, x)
    abort(cloud, y)
    run_all(cloud, y, x)
    assert [end_of_move(cloud, id_)[1:] for id_ in (x, y)] == [("a", "active")] * 2


def test_the_way_back_cannot_be_aborted(cloud):
    x, y = with_one_arrived(cloud, LIVE)
    take_step(cloud, y, fail=True)
    with pytest.raises(Invalid, match="group"):
        abort(cloud, x)


def test_one_that_cannot_go_back_runs_on_and_the_audit_says_so(cloud):
    x, y = with_one_arrived(cloud, LIVE)
    take_step(cloud, y, fail=True)
    run_to(cloud, x, Task.SENDING)
    cloud.tolerated = {"affinity-broken"}
    take_step(cloud, x, fail=True)
    run_all(cloud, x, y)
    assert end_of_move(cloud, x) == ("error", "b", "active")
    cloud.expected_violations = ["affinity-broken"]


def test_a_member_that_is_deleted_holds_nobody_back(cloud):
    x, y = with_one_arrived(cloud, LIVE)
    request_action(cloud, y, Operation.DESTROY)
    assert run_all(cloud, x) == "discard a"


def test_a_unit_that_loses_its_source_is_joined_again_by_evacuation(cloud):
    x, y = with_one_arrived(cloud, COLD)
    force_down(cloud, "a")
    run_all(cloud, x, y)
    run_to(cloud, begin_move(cloud, y, EVACUATION, host=None), Task.PREPARING)
    assert passes_late_check(cloud, y)
    run_all(cloud, y)
    assert [end_of_move(cloud, id_)[1:] for id_ in (x, y)] == [("b", "active")] * 2


def test_a_cold_unit_that_loses_its_destination_goes_back(cloud):
    x, y = with_one_arrived(cloud, COLD)
    force_down(cloud, "b")
    run_all(cloud, x, y)
    assert {end_of_move(cloud, id_) for id_ in (x, y)} == {("error", "a", "active")}
