"""Members of hard groups that move, alone or as one unit."""

import pytest

from hostler.model.errors import Invalid
from hostler.model.guests import Operation
from hostler.model.server_groups import violates
from hostler.model.servers import Task
from tests.unit.conductor.moves.bench import COLD, EVACUATION, LIVE

each = pytest.mark.parametrize


def passes_late_check(bench, id_):
    command = bench.command(id_)
    assert command.in_hard_group
    check = bench.endpoint.check_group(command.host, id_, command.generation)
    return not violates(check.group, command.host, check.peers, check.domains)


@each("kind", [COLD, LIVE, EVACUATION])
def test_of_two_that_must_stay_apart_only_one_gets_the_last_host(bench, kind):
    group = bench.group("anti-affinity")
    ids = [bench.boot(host, group_id=group) for host in "ab"]
    for id_ in ids:
        bench.begin(id_, kind, host=None, auto_confirm=True)
    bench.placer.place([ids])
    assert [passes_late_check(bench, id_) for id_ in ids if bench[id_].move] == [True]
    bench.run(*ids)
    ends = [bench.end(id_) for id_ in ids]
    assert sorted((status == "error", host == "c") for status, host, _ in ends) == [
        (False, True),
        (True, False),
    ]


def unit(bench, kind, count=2):
    group = bench.group("affinity")
    ids = [bench.boot(group_id=group) for _ in range(count)]
    if kind is EVACUATION:
        bench.force_down("a")
    bench.begin_unit(ids, kind, preferred_host="b")
    bench.step(ids[0])
    assert all(passes_late_check(bench, id_) for id_ in ids)
    return ids


def with_one_arrived(bench, kind):
    x, y = unit(bench, kind)
    bench.step(x)
    bench.step(y)
    bench.run(x)
    assert (bench[x].host, bench[x].task) == ("b", Task.AWAITING_GROUP)
    bench.done.clear()
    return x, y


@each("kind", [COLD, LIVE, EVACUATION])
def test_none_leaves_before_all_are_prepared(bench, kind):
    x, y = unit(bench, kind)
    assert (bench.run(x), bench[x].task) == ("prepare b", Task.AWAITING_GROUP)
    bench.run(x, y)
    assert [bench.end(id_)[1:] for id_ in (x, y)] == [("b", "active")] * 2


@each("kind", [COLD, LIVE, EVACUATION])
def test_none_leaves_if_one_cannot_be_prepared(bench, kind):
    x, y, z = unit(bench, kind, 3)
    bench.step(x)
    bench.step(y, fail=True)
    assert "send" not in bench.run(x, y, z)
    assert {bench.end(id_) for id_ in (x, y, z)} == {("error", "a", "active")}


@each(
    ("kind", "way_back"),
    [
        (COLD, "stop b, restore a, discard b"),
        (LIVE, "discard a, prepare a, send b, arrive a, discard b"),
    ],
)
def test_one_that_has_arrived_goes_back_if_another_fails(bench, kind, way_back):
    x, y = with_one_arrived(bench, kind)
    bench.step(y, fail=True)
    bench.done.clear()
    assert bench.run(x) == way_back
    bench.run(y)
    assert [bench.end(id_)[1:] for id_ in (x, y)] == [("a", "active")] * 2


def test_one_that_left_too_soon_to_be_stopped_goes_back(bench):
    x, y = unit(bench, LIVE)
    bench.step(x)
    bench.step(y)
    bench.perform(x)
    bench.abort(y)
    bench.run(y, x)
    assert [bench.end(id_)[1:] for id_ in (x, y)] == [("a", "active")] * 2


def test_the_way_back_cannot_be_aborted(bench):
    x, y = with_one_arrived(bench, LIVE)
    bench.step(y, fail=True)
    with pytest.raises(Invalid, match="group"):
        bench.abort(x)


def test_one_that_cannot_go_back_runs_on_and_the_audit_says_so(bench):
    x, y = with_one_arrived(bench, LIVE)
    bench.step(y, fail=True)
    bench.run_to(x, Task.SENDING)
    bench.tolerated = {"affinity-broken"}
    bench.step(x, fail=True)
    bench.run(x, y)
    assert bench.end(x) == ("error", "b", "active")
    bench.violations = ["affinity-broken"]


def test_a_member_that_is_deleted_holds_nobody_back(bench):
    x, y = with_one_arrived(bench, LIVE)
    bench.act(y, Operation.DESTROY)
    assert bench.run(x) == "discard a"


def test_a_unit_that_loses_its_source_is_joined_again_by_evacuation(bench):
    x, y = with_one_arrived(bench, COLD)
    bench.force_down("a")
    bench.run(x, y)
    bench.run_to(bench.begin(y, EVACUATION, host=None), Task.PREPARING)
    assert passes_late_check(bench, y)
    bench.run(y)
    assert [bench.end(id_)[1:] for id_ in (x, y)] == [("b", "active")] * 2


def test_a_cold_unit_that_loses_its_destination_goes_back(bench):
    x, y = with_one_arrived(bench, COLD)
    bench.force_down("b")
    bench.run(x, y)
    assert {bench.end(id_) for id_ in (x, y)} == {("error", "a", "active")}
