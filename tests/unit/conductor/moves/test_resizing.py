"""What a resize holds, and what it costs its owner."""

import pytest

from hostler.model.errors import Forbidden, Invalid
from hostler.model.quotas import Usage
from hostler.model.servers import Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.moves.bench import RESIZE, SMALL, TALL, WIDE, MoveBench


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
