import pytest

from hostler.ledger import hosts
from hostler.model.errors import NotFound
from hostler.model.moves import MoveKind
from hostler.model.servers import State, Task
from tests.support import values
from tests.unit.scheduler.moves.estate import routes


def test_each_server_moves_in_the_way_that_suits_it_or_says_why_not(estate):
    estate.add_hosts("a", "b")
    estate.put("a", name="on")
    estate.put("a", name="off", state=State.STOPPED)
    estate.put("a", name="busy", task=Task.REBOOTING)
    for state in (State.ERROR, State.SUSPENDED):
        estate.put("a", name=state.value, state=state)
    plan = estate.drain("a")
    assert {leg.name: leg.kind for leg in plan.legs} == {"on": MoveKind.LIVE, "off": MoveKind.COLD}
    passing = {each.name: each.passing for each in plan.stuck}
    assert passing == {"busy": True, "error": False, "suspended": False}
    with pytest.raises(NotFound, match="no host 'c'"):
        estate.drain("c")


def test_it_backtracks_where_the_weighers_would_strand_a_server(estate):
    for name, vcpus in {"a": 10, "b": 6, "c": 4}.items():
        estate.add_hosts(name, vcpus=vcpus)
    for name, vcpus in {"four": 4, "three": 3, "other": 3}.items():
        estate.put("a", values.flavor(vcpus), name=name)
    assert routes(estate.drain("a")) == {"four": "c", "three": "b", "other": "b"}


def test_an_affinity_group_is_a_unit_and_is_stuck_with_its_figures(estate):
    estate.add_hosts("a", vcpus=4)
    estate.add_hosts("b", "c", vcpus=3)
    group_id = estate.group("affinity")
    for _ in range(2):
        estate.put("a", values.flavor(2), group_id=group_id)
    plan = estate.drain("a")
    assert (plan.legs, len(plan.stuck)) == ((), 2)
    assert "2 servers, with 4 vCPUs" in plan.stuck[0].reason
    estate.add_hosts("d", vcpus=4)
    assert [(leg.destination, leg.unit) for leg in estate.drain("a").legs] == [("d", group_id)] * 2
    estate.put("a", values.flavor(0), group_id=group_id, task=Task.SPAWNING)
    assert [each.passing for each in estate.drain("a").stuck] == [True] * 3


def test_a_lost_host_is_evacuated_and_disks_are_kept_if_asked(estate):
    estate.add_hosts("a", "b")
    kept, fresh, other = (estate.put("a", name=name).id for name in ("kept", "fresh", "other"))
    estate.ledger.write(lambda tx: hosts.mark_unheard(tx, ["agent"]))
    assert "force the host down" in estate.drain("a").stuck[0].reason
    estate.add_hosts("b")
    estate.ledger.write(lambda tx: hosts.set_forced_down(tx, "a", True))
    plan = estate.drain("a", only=(kept, fresh), keep_disks=True, fresh_disk=(fresh, other))
    assert [(leg.name, leg.kind) for leg in plan.legs] == [("fresh", MoveKind.EVACUATION)]
    assert [each.name for each in plan.stuck] == ["kept"]
