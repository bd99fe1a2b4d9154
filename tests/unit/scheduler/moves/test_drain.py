import pytest
from msgspec.structs import replace

from hostler.ledger import hosts
from hostler.ledger.servers.states import save_states
from hostler.model.errors import NotFound
from hostler.model.moves import MoveKind
from hostler.model.needs import Hints
from hostler.model.servers import State, Task
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.conftest import Office
from tests.unit.scheduler.moves.estate import carry_out, routes

ON_A = build.spec(hints=Hints(host="a"))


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
    plan = estate.drain("a", only=(kept, fresh), fresh_disk=(fresh, other))
    assert [(leg.name, leg.kind) for leg in plan.legs] == [("fresh", MoveKind.EVACUATION)]
    assert [each.name for each in plan.stuck] == ["kept"]


@pytest.mark.parametrize(("duration", "moves"), [(100, 2), (101, 0)])
def test_a_leased_server_may_take_room_that_is_reserved_after_its_end(
    site, estate, duration, moves
):
    office = Office(site)
    estate.add_hosts("b", vcpus=2)
    office.submit(100, 60, count=2)
    estate.add_hosts("a", vcpus=3)
    leased = office.servers(office.submit(duration=duration, count=3, spec=ON_A))
    active = [replace(server, state=State.ACTIVE, task=None) for server in leased]
    estate.ledger.write(lambda tx: save_states(tx, active))
    plan = estate.drain("a")
    assert (len(plan.legs), len(plan.stuck)) == (moves, 3 - moves)
    assert estate.plan_service.headroom().hosts.losses[0].stranded == 3 - moves
    carry_out(estate, plan)


def test_pins_are_fitted_afresh_and_given_once(site, estate):
    cells = values.inventory(vcpus=4).spelt_out().cells
    pinned = values.flavor(2, extra_specs={"hw:cpu_policy": "dedicated"})
    estate.add_hosts("a", vcpus=4, cells=cells, cpu_dedicated_set=(0, 1, 2, 3))
    booted = site.boot(estate.placer, 2, pinned, spec=build.spec(pinned))
    active = [replace(server, state=State.ACTIVE, task=None) for server in booted]
    estate.ledger.write(lambda tx: save_states(tx, active))
    estate.add_hosts("b", vcpus=4, cells=cells, cpu_dedicated_set=(1, 2, 3))
    plan = estate.drain("a")
    assert (len(plan.legs), len(plan.stuck)) == (1, 1)
    assert routes(estate.rebalance()) == {"server": "b"}
    carry_out(estate, plan)


def test_a_server_follows_the_one_that_its_hint_names(estate):
    estate.add_hosts("a", "c", vcpus=3)
    estate.add_hosts("b", vcpus=2, memory_mb=262_144)
    leader = estate.put("a", name="leader")
    size = values.flavor(2)
    estate.put(
        "a", size, name="follower", spec=build.spec(size, hints=Hints(same_host=(leader.id,)))
    )
    plan = estate.drain("a")
    assert list(routes(plan).items()) == [("leader", "c"), ("follower", "c")]
    carry_out(estate, plan)
