"""What a resize holds, and what it costs its owner."""

import pytest
from msgspec.structs import replace

from conductor.lifecycle.events import Requested
from conductor.lifecycle.transitions import ServerEvent, Transitions
from hostler.ledger import servers as server_labels
from hostler.model.errors import Forbidden, Invalid
from hostler.model.guests import Operation, ResultStatus
from hostler.model.quotas import Usage
from hostler.model.servers import Labels, Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.moves.bench import EVACUATION, RESIZE, SMALL, TALL, WIDE, MoveBench


@pytest.mark.parametrize(
    ("decision", "commands", "kept"),
    [("confirm", "commit a", WIDE), ("revert", "stop a, restore a", SMALL)],
)
def test_a_resize_in_place_holds_the_larger_of_each_amount(bench, decision, commands, kept):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), None)
    assert bench.claims(x) == {"a": values.flavor(2, 1024).amounts}
    assert bench.usage() == Usage(1, 2, 1024)
    getattr(bench.moves, decision)(MEMBER, x)
    assert bench.run(x) == commands
    assert (bench.claims(x), bench.usage()) == ({"a": kept.amounts}, Usage().plus(kept, 1))


@pytest.mark.parametrize("task", [Task.PREPARING, Task.SENDING, Task.ARRIVING])
def test_a_failed_resize_in_place_discards_nothing(bench, task):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), task)
    bench.step(x, fail=True)
    assert "discard" not in bench.run(x)
    assert (bench.end(x), bench[x].spec.flavor) == (("error", "a", "active"), SMALL)


def _lose_its_host(bench, x):
    bench.perform(x)
    bench.force_down("a")
    bench.bring_back("a")


def _fail_to_restore(bench, x):
    bench.step(x, status=ResultStatus.FAILED, message="Half.")
    bench.run_to(x, Task.RESTORING)
    while bench.step(x, fail=True):
        pass


def half_resized(bench, mishap=_lose_its_host):
    """Its guest has the new flavor, and its claim the old."""
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), Task.ARRIVING)
    mishap(bench, x)
    assert bench.end(x) == ("error", "a", "error")
    assert (bench.hosts.of(x)["a"].vcpus, bench.claims(x)) == (WIDE.vcpus, {"a": SMALL.amounts})
    bench.done.clear()
    return x


@pytest.mark.parametrize("mishap", [_lose_its_host, _fail_to_restore])
def test_a_hard_reboot_takes_back_what_is_left_of_a_resize_in_place(bench, mishap):
    x = half_resized(bench, mishap)
    bench.act(x, Operation.HARD_REBOOT)
    assert bench.run(x) == "stop a, restore a"
    assert (*bench.end(x), bench[x].fault) == ("error", "a", "active", None)
    assert bench.check_at_rest() == []

    bench.done.clear()
    bench.act(x, Operation.HARD_REBOOT)
    assert bench.run(x) == "hard-reboot a"


def test_a_half_resized_server_that_loses_its_host_again_is_still_taken_back(bench):
    x = half_resized(bench)
    bench.act(x, Operation.HARD_REBOOT)
    bench.force_down("a")
    bench.bring_back("a")
    assert bench.end(x) == ("error", "a", "error")
    bench.act(x, Operation.HARD_REBOOT)
    assert (bench.run(x), bench.check_at_rest()) == ("stop a, restore a", [])


def test_a_half_resized_server_can_be_deleted_as_it_is_taken_back(bench):
    x = half_resized(bench)
    bench.act(x, Operation.HARD_REBOOT)
    bench.act(x, Operation.DESTROY)
    assert (bench.run(x), bench.usage(), bench.check_at_rest()) == ("destroy a", Usage(), [])


@pytest.mark.parametrize(("fails", "then"), [(False, "hard-reboot a"), (True, "stop a, restore a")])
def test_a_rebuild_leaves_nothing_to_take_back_unless_it_fails(bench, fails, then):
    x = half_resized(bench)
    bench.ledger.write_batched(
        Transitions(max_attempts=1).apply,
        ServerEvent(x, Requested(Operation.REBUILD, MEMBER, False)),
    )
    bench.step(x, fail=fails)
    bench.done.clear()
    bench.act(x, Operation.HARD_REBOOT)
    assert (bench.run(x), bench.check_at_rest()) == (then, [])


def test_an_evacuation_leaves_nothing_to_take_back(bench):
    x = half_resized(bench)
    bench.run(bench.begin(x, EVACUATION))
    bench.done.clear()
    bench.act(x, Operation.HARD_REBOOT)
    assert (bench.run(x), bench.check_at_rest()) == ("hard-reboot b", [])


def test_a_reboot_of_its_host_starts_no_guest_that_could_not_be_taken_back(bench):
    def mishap(bench, x):
        bench.step(x, status=ResultStatus.FAILED, message="Half.")
        bench.run_to(x, Task.RESTORING)
        bench.reboot("a")
        while bench[x].task is Task.RESTORING:
            bench.step(x, fail=True)

    x = half_resized(bench, mishap)
    bench.act(x, Operation.HARD_REBOOT)
    assert (bench.run(x), bench.check_at_rest()) == ("stop a, restore a", [])


def test_the_hard_reboot_of_a_half_resized_server_ends_though_its_guest_is_missing(bench):
    x = half_resized(bench)
    guest = bench.hosts.copies["a"].pop(x)
    bench.act(x, Operation.HARD_REBOOT)
    for _ in range(10):
        if bench[x].task:
            bench.endpoint.report_result(bench.perform(x))
    assert bench.end(x) == ("error", "a", "error")

    bench.hosts.copies["a"][x] = guest
    bench.done.clear()
    bench.act(x, Operation.HARD_REBOOT)
    assert (bench.run(x), bench.check_at_rest()) == ("stop a, restore a", [])


def test_a_half_resized_server_that_a_failed_delete_leaves_elsewhere_is_rebooted_there(bench):
    x = bench.run_to(bench.begin(half_resized(bench), EVACUATION), Task.ARRIVING)
    bench.perform(x)
    bench.act(x, Operation.DESTROY)
    bench.step(x, fail=True)
    assert bench.end(x) == ("cancelled", "b", "error")
    bench.done.clear()
    bench.act(x, Operation.HARD_REBOOT)
    assert (bench.run(x), bench.check_at_rest()) == ("hard-reboot b", [])


def test_growth_needs_quota_and_what_shrinks_is_free_only_after_the_confirm(ledger):
    bench = MoveBench(ledger, quota={"cores": 3, "ram": 2560})
    x, y = bench.boot(), bench.boot()
    bench.run(bench.begin(x, RESIZE, flavor_id=WIDE.id))
    for flavor, lacking in ((WIDE, "cores"), (TALL, "ram")):
        with pytest.raises(Forbidden, match=lacking):
            bench.begin(y, RESIZE, flavor_id=flavor.id)
    assert bench[y].move is None
    bench.moves.confirm(MEMBER, x)
    bench.run(x)
    bench.run(bench.begin(y, RESIZE, flavor_id=TALL.id, auto_confirm=True))
    assert (bench.usage(), bench.check_at_rest()) == (Usage(2, 3, 2560), [])


def test_a_resize_that_finds_no_host_gives_its_quota_back(bench):
    x = bench.boot()
    bench.force_down("b")
    bench.run(bench.begin(x, RESIZE))
    assert (bench.end(x), bench.usage()) == (("error", "a", "active"), Usage(1, 1, 1024))


def test_a_resize_must_change_the_flavor(bench):
    with pytest.raises(Invalid, match="must change"):
        bench.begin(bench.boot(), RESIZE, flavor_id=SMALL.id)


def relabel(bench, x, **labels):
    bench.ledger.write(
        lambda tx: server_labels.save_labels(tx, replace(bench[x], labels=Labels(**labels)))
    )


@pytest.mark.parametrize("auto", [True, False])
@pytest.mark.parametrize("decision", ["confirm", "revert"])
def test_a_disk_config_comes_and_goes_with_the_flavor(bench, decision, auto):
    relabel(bench, x := bench.boot(), auto_disk_config=not auto)
    bench.run(bench.begin(x, RESIZE, auto_disk_config=auto))
    assert (bench[x].spec.flavor, bench[x].labels.auto_disk_config) == (WIDE, auto)
    getattr(bench.moves, decision)(MEMBER, x)
    bench.run(x)
    kept = (WIDE, auto) if decision == "confirm" else (SMALL, not auto)
    assert (bench[x].spec.flavor, bench[x].labels.auto_disk_config) == kept


@pytest.mark.parametrize("task", [Task.MOVE_SCHEDULING, Task.SENDING, Task.ARRIVING])
def test_a_failed_resize_leaves_the_disk_config(bench, task):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, auto_disk_config=True), task)
    bench.force_down("b")
    bench.run(x)
    assert (bench.end(x), bench[x].labels) == (("error", "a", "active"), Labels())


def test_a_revert_that_loses_its_host_takes_the_disk_config_back(bench):
    x = bench.begin(bench.boot(), RESIZE, host="a", auto_disk_config=True)
    bench.run_to(x, Task.RESTORING)
    bench.force_down("a")
    assert (bench[x].spec.flavor, bench[x].labels) == (SMALL, Labels())
    relabel(bench, x, auto_disk_config=True)
    bench.bring_back("a")
    bench.act(x, Operation.HARD_REBOOT)
    assert "restore a" in bench.run(x)
    assert bench[x].labels.auto_disk_config


@pytest.mark.parametrize("asked", [None, False, True])
def test_a_revert_takes_back_only_what_the_resize_changed(bench, asked):
    bench.run(x := bench.begin(bench.boot(), RESIZE, auto_disk_config=asked))
    relabel(bench, x, auto_disk_config=True, description="since")
    bench.moves.revert(MEMBER, x)
    bench.run(x)
    assert bench[x].labels == Labels(auto_disk_config=not asked, description="since")
