"""No drain destroys a disk unasked, and an owner hears of each one that is replaced."""

import pytest

from hostler.ledger import events
from hostler.model.moves import MoveKind, Wish
from hostler.model.servers import Action
from tests.unit.conductor.plans.yard import ADMIN


def losses(yard, server):
    history = yard.read(events.of_server, server.id)
    return [event.failure for event in history if event.action is Action.DISKS_REPLACED]


@pytest.mark.parametrize(("sharing", "count"), [("", 1), ("ab", 0)])
def test_an_evacuation_that_replaces_disks_leaves_an_event(yard, sharing, count):
    yard.share_storage(*sharing)
    server = yard.run_on("a")
    yard.workflows.set_forced_down("a", True)

    yard.workflows.moves.begin(ADMIN, server.id, Wish(kind=MoveKind.EVACUATION))
    yard.work()

    assert yard.hosts_of(server) != ["a"]
    assert ["replaced with fresh ones" in cause for cause in losses(yard, server)] == [True] * count
