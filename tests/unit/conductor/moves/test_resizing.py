"""What a resize holds, and what it costs its owner."""

import pytest
from msgspec.structs import replace

from conductor.lifecycle.events import Requested
from conductor.lifecycle.transitions import ServerEvent, Transitions
from hostler.ledger import servers as server_labels
from hostler.model.errors import Forbidden, Invalid
from hostler.model.guests import Operation
from hostler.model.quotas import Usage
from hostler.model.servers import Labels, Task
from hostler.model.tasks import ResultStatus
from tests.support import values
from tests.support.manual import MEMBER, get_server, quota_usage
from tests.unit.conductor.moves.steps import (
    EVACUATION,
    RESIZE,
    SMALL,
    TALL,
    WIDE,
    begin_move,
    boot,
    bring_back,
    check_at_rest,
    claims_of,
    cloud_for_moves,
    end_of_move,
    force_down,
    perform,
    reboot_host,
    request_action,
    run_all,
    run_to,
    take_step,
)


@pytest.mark.parametrize(
    ("decision", "commands", "kept"),
    [("confirm", "commit a", WIDE), ("revert", "stop a, restore a", SMALL)],
)
def test_a_resize_in_place_holds_the_larger_of_each_amount(cloud, decision, commands, kept):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), None)
    assert claims_of(cloud, x) == {"a": values.flavor(2, 1024).amounts}
    assert quota_usage(cloud) == Usage(1, 2, 1024, 1)
    getattr(cloud.operations.moves, decision)(MEMBER, x)
    assert run_all(cloud, x) == commands
    assert (claims_of(cloud, x), quota_usage(cloud)) == ({"a": kept.amounts}, Usage().plus(kept, 1))


@pytest.mark.parametrize("task", [Task.PREPARING, Task.SENDING, Task.ARRIVING])
def test_a_failed_resize_in_place_discards_nothing(cloud, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), task)
    take_step(cloud, x, fail=True)
    assert "discard" not in run_all(cloud, x)
    assert (end_of_move(cloud, x), get_server(cloud, x).spec.flavor) == (
        ("error", "a", "active"),
        SMALL,
    )


def _lose_its_host(cloud, x):
    perform(cloud, x)
    force_down(cloud, "a")
    bring_back(cloud, "a")


def _fail_to_restore(cloud, x):
    take_step(cloud, x, status=ResultStatus.FAILED, message="Half.")
    run_to(cloud, x, Task.RESTORING)
    while take_step(cloud, x, fail=True):
        pass


def half_resized(cloud, mishap=_lose_its_host):
    """Its guest has the new flavor, and its claim the old."""
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), Task.ARRIVING)
    mishap(cloud, x)
    assert end_of_move(cloud, x) == ("error", "a", "error")
    assert (cloud.agents.of(x)["a"].vcpus, claims_of(cloud, x)) == (
        WIDE.vcpus,
        {"a": SMALL.amounts},
    )
    cloud.agents.done.clear()
    return x


@pytest.mark.parametrize("mishap", [_lose_its_host, _fail_to_restore])
def test_a_hard_reboot_takes_back_what_is_left_of_a_resize_in_place(cloud, mishap):
    x = half_resized(cloud, mishap)
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert run_all(cloud, x) == "stop a, restore a"
    assert (*end_of_move(cloud, x), get_server(cloud, x).fault) == ("error", "a", "active", None)
    assert check_at_rest(cloud) == []

    cloud.agents.done.clear()
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert run_all(cloud, x) == "hard-reboot a"


def test_a_half_resized_server_that_loses_its_host_again_is_still_taken_back(cloud):
    x = half_resized(cloud)
    request_action(cloud, x, Operation.HARD_REBOOT)
    force_down(cloud, "a")
    bring_back(cloud, "a")
    assert end_of_move(cloud, x) == ("error", "a", "error")
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert (run_all(cloud, x), check_at_rest(cloud)) == ("stop a, restore a", [])


def test_a_half_resized_server_can_be_deleted_as_it_is_taken_back(cloud):
    x = half_resized(cloud)
    request_action(cloud, x, Operation.HARD_REBOOT)
    request_action(cloud, x, Operation.DESTROY)
    assert (run_all(cloud, x), quota_usage(cloud), check_at_rest(cloud)) == (
        "destroy a",
        Usage(),
        [],
    )


@pytest.mark.parametrize(("fails", "then"), [(False, "hard-reboot a"), (True, "stop a, restore a")])
def test_a_rebuild_leaves_nothing_to_take_back_unless_it_fails(cloud, fails, then):
    x = half_resized(cloud)
    cloud.ledger.write_batched(
        Transitions(max_attempts=1).apply,
        ServerEvent(x, Requested(Operation.REBUILD, MEMBER, False)),
    )
    take_step(cloud, x, fail=fails)
    cloud.agents.done.clear()
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert (run_all(cloud, x), check_at_rest(cloud)) == (then, [])


def test_an_evacuation_leaves_nothing_to_take_back(cloud):
    x = half_resized(cloud)
    run_all(cloud, begin_move(cloud, x, EVACUATION))
    cloud.agents.done.clear()
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert (run_all(cloud, x), check_at_rest(cloud)) == ("hard-reboot b", [])


def test_a_reboot_of_its_host_starts_no_guest_that_could_not_be_taken_back(cloud):
    def mishap(cloud, x):
        take_step(cloud, x, status=ResultStatus.FAILED, message="Half.")
        run_to(cloud, x, Task.RESTORING)
        reboot_host(cloud, "a")
        while get_server(cloud, x).task is Task.RESTORING:
            take_step(cloud, x, fail=True)

    x = half_resized(cloud, mishap)
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert (run_all(cloud, x), check_at_rest(cloud)) == ("stop a, restore a", [])


def test_the_hard_reboot_of_a_half_resized_server_ends_though_its_guest_is_missing(cloud):
    x = half_resized(cloud)
    guest = cloud.agents.copies["a"].pop(x)
    request_action(cloud, x, Operation.HARD_REBOOT)
    for _ in range(10):
        if get_server(cloud, x).task:
            cloud.endpoint.report_result(perform(cloud, x))
    assert end_of_move(cloud, x) == ("error", "a", "error")

    cloud.agents.copies["a"][x] = guest
    cloud.agents.done.clear()
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert (run_all(cloud, x), check_at_rest(cloud)) == ("stop a, restore a", [])


def test_a_half_resized_server_that_a_failed_delete_leaves_elsewhere_is_rebooted_there(cloud):
    x = run_to(cloud, begin_move(cloud, half_resized(cloud), EVACUATION), Task.ARRIVING)
    perform(cloud, x)
    request_action(cloud, x, Operation.DESTROY)
    take_step(cloud, x, fail=True)
    assert end_of_move(cloud, x) == ("cancelled", "b", "error")
    cloud.agents.done.clear()
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert (run_all(cloud, x), check_at_rest(cloud)) == ("hard-reboot b", [])


def test_growth_needs_quota_and_what_shrinks_is_free_only_after_the_confirm(make_cloud):
    cloud = cloud_for_moves(make_cloud, quota={"cores": 3, "ram": 2560})
    x, y = boot(cloud), boot(cloud)
    run_all(cloud, begin_move(cloud, x, RESIZE, flavor_id=WIDE.id))
    for flavor, lacking in ((WIDE, "cores"), (TALL, "ram")):
        with pytest.raises(Forbidden, match=lacking):
            begin_move(cloud, y, RESIZE, flavor_id=flavor.id)
    assert get_server(cloud, y).move is None
    cloud.operations.moves.confirm(MEMBER, x)
    run_all(cloud, x)
    run_all(cloud, begin_move(cloud, y, RESIZE, flavor_id=TALL.id, auto_confirm=True))
    assert (quota_usage(cloud), check_at_rest(cloud)) == (Usage(2, 3, 2560, 2), [])


def test_a_resize_that_finds_no_host_gives_its_quota_back(cloud):
    x = boot(cloud)
    force_down(cloud, "b")
    run_all(cloud, begin_move(cloud, x, RESIZE))
    assert (end_of_move(cloud, x), quota_usage(cloud)) == (
        ("error", "a", "active"),
        Usage(1, 1, 1024, 1),
    )


def test_a_resize_must_change_the_flavor(cloud):
    with pytest.raises(Invalid, match="must change"):
        begin_move(cloud, boot(cloud), RESIZE, flavor_id=SMALL.id)


def relabel(cloud, x, **labels):
    cloud.ledger.write(
        lambda tx: server_labels.save_labels(
            tx, replace(get_server(cloud, x), labels=Labels(**labels))
        )
    )


@pytest.mark.parametrize("auto", [True, False])
@pytest.mark.parametrize("decision", ["confirm", "revert"])
def test_a_disk_config_comes_and_goes_with_the_flavor(cloud, decision, auto):
    relabel(cloud, x := boot(cloud), auto_disk_config=not auto)
    run_all(cloud, begin_move(cloud, x, RESIZE, auto_disk_config=auto))
    assert (get_server(cloud, x).spec.flavor, get_server(cloud, x).labels.auto_disk_config) == (
        WIDE,
        auto,
    )
    getattr(cloud.operations.moves, decision)(MEMBER, x)
    run_all(cloud, x)
    kept = (WIDE, auto) if decision == "confirm" else (SMALL, not auto)
    assert (get_server(cloud, x).spec.flavor, get_server(cloud, x).labels.auto_disk_config) == kept


@pytest.mark.parametrize("task", [Task.MOVE_SCHEDULING, Task.SENDING, Task.ARRIVING])
def test_a_failed_resize_leaves_the_disk_config(cloud, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, auto_disk_config=True), task)
    force_down(cloud, "b")
    run_all(cloud, x)
    assert (end_of_move(cloud, x), get_server(cloud, x).labels) == (
        ("error", "a", "active"),
        Labels(),
    )


def test_a_revert_that_loses_its_host_takes_the_disk_config_back(cloud):
    x = begin_move(cloud, boot(cloud), RESIZE, host="a", auto_disk_config=True)
    run_to(cloud, x, Task.RESTORING)
    force_down(cloud, "a")
    assert (get_server(cloud, x).spec.flavor, get_server(cloud, x).labels) == (SMALL, Labels())
    relabel(cloud, x, auto_disk_config=True)
    bring_back(cloud, "a")
    request_action(cloud, x, Operation.HARD_REBOOT)
    assert "restore a" in run_all(cloud, x)
    assert get_server(cloud, x).labels.auto_disk_config


@pytest.mark.parametrize("asked", [None, False, True])
def test_a_revert_takes_back_only_what_the_resize_changed(cloud, asked):
    run_all(cloud, x := begin_move(cloud, boot(cloud), RESIZE, auto_disk_config=asked))
    relabel(cloud, x, auto_disk_config=True, description="since")
    cloud.operations.moves.revert(MEMBER, x)
    run_all(cloud, x)
    assert get_server(cloud, x).labels == Labels(auto_disk_config=not asked, description="since")
