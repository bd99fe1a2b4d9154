import pytest
from msgspec.structs import replace

from hostler.ledger import hosts
from hostler.ledger.servers.states import save_states
from hostler.model.errors import NotFound
from hostler.model.moves import MoveKind
from hostler.model.needs import Hints
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.manual import add_group
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import servers_of, submit_lease
from tests.unit.scheduler.plans.steps import (
    carry_out,
    propose_drain,
    propose_rebalance,
    put_server,
    routes,
)
from tests.unit.scheduler.steps import add_hosts, boot_servers

ON_A = build.spec(hints=Hints(host="a"))


def test_each_server_moves_in_the_way_that_suits_it_or_says_why_not(cloud):
    add_hosts(cloud, "a", "b")
    put_server(cloud, "a", name="on")
    put_server(cloud, "a", name="off", state=State.STOPPED)
    put_server(cloud, "a", name="busy", task=Task.REBOOTING)
    for state in (State.ERROR, State.SUSPENDED):
        put_server(cloud, "a", name=state.value, state=state)
    plan = propose_drain(cloud, "a")
    assert {move.name: move.kind for move in plan.moves} == {
        "on": MoveKind.LIVE,
        "off": MoveKind.COLD,
    }
    passing = {each.name: each.passing for each in plan.stuck}
    assert passing == {"busy": True, "error": False, "suspended": False}
    with pytest.raises(NotFound, match="no host 'c'"):
        propose_drain(cloud, "c")


def test_it_backtracks_where_the_weighers_would_strand_a_server(cloud):
    for name, vcpus in {"a": 10, "b": 6, "c": 4}.items():
        add_hosts(cloud, name, vcpus=vcpus)
    for name, vcpus in {"four": 4, "three": 3, "other": 3}.items():
        put_server(cloud, "a", values.flavor(vcpus), name=name)
    assert routes(propose_drain(cloud, "a")) == {"four": "c", "three": "b", "other": "b"}


def test_an_affinity_group_is_a_unit_and_is_stuck_with_its_figures(cloud):
    add_hosts(cloud, "a", vcpus=4)
    add_hosts(cloud, "b", "c", vcpus=3)
    group_id = add_group(cloud, "affinity")
    for _ in range(2):
        put_server(cloud, "a", values.flavor(2), group_id=group_id)
    plan = propose_drain(cloud, "a")
    assert (plan.moves, len(plan.stuck)) == ((), 2)
    assert "2 servers, with 4 vCPUs" in plan.stuck[0].reason
    add_hosts(cloud, "d", vcpus=4)
    assert [(move.destination, move.group_move) for move in propose_drain(cloud, "a").moves] == [
        ("d", group_id)
    ] * 2
    put_server(cloud, "a", values.flavor(0), group_id=group_id, task=Task.SPAWNING)
    assert [each.passing for each in propose_drain(cloud, "a").stuck] == [True] * 3


def test_a_lost_host_is_evacuated_and_disks_are_kept_if_asked(cloud):
    add_hosts(cloud, "a", "b")
    kept, fresh, other = (
        put_server(cloud, "a", name=name).id for name in ("kept", "fresh", "other")
    )
    cloud.ledger.write(lambda tx: hosts.mark_unheard(tx, ["agent"]))
    assert "force the host down" in propose_drain(cloud, "a").stuck[0].reason
    add_hosts(cloud, "b")
    cloud.ledger.write(lambda tx: hosts.set_forced_down(tx, "a", True))
    plan = propose_drain(cloud, "a", only=(kept, fresh), fresh_disk=(fresh, other))
    assert [(move.name, move.kind) for move in plan.moves] == [("fresh", MoveKind.EVACUATION)]
    assert [each.name for each in plan.stuck] == ["kept"]


@pytest.mark.parametrize(("duration", "moves"), [(100, 2), (101, 0)])
def test_a_leased_server_may_take_room_that_is_reserved_after_its_end(cloud, duration, moves):
    add_hosts(cloud, "b", vcpus=2)
    submit_lease(cloud, 100, 60, count=2)
    add_hosts(cloud, "a", vcpus=3)
    leased = servers_of(cloud, submit_lease(cloud, duration=duration, count=3, spec=ON_A))
    active = [replace(server, state=State.ACTIVE, task=None) for server in leased]
    cloud.ledger.write(lambda tx: save_states(tx, active))
    plan = propose_drain(cloud, "a")
    assert (len(plan.moves), len(plan.stuck)) == (moves, 3 - moves)
    assert cloud.placer.plan_service().headroom().hosts.losses[0].stranded == 3 - moves
    carry_out(cloud, plan)


def test_pins_are_fitted_afresh_and_given_once(cloud):
    cells = values.inventory(vcpus=4).spelt_out().cells
    pinned = values.flavor(2, extra_specs={"hw:cpu_policy": "dedicated"})
    add_hosts(cloud, "a", vcpus=4, cells=cells, cpu_dedicated_set=(0, 1, 2, 3))
    booted = boot_servers(cloud, cloud.placer, 2, pinned, spec=build.spec(pinned))
    active = [replace(server, state=State.ACTIVE, task=None) for server in booted]
    cloud.ledger.write(lambda tx: save_states(tx, active))
    add_hosts(cloud, "b", vcpus=4, cells=cells, cpu_dedicated_set=(1, 2, 3))
    plan = propose_drain(cloud, "a")
    assert (len(plan.moves), len(plan.stuck)) == (1, 1)
    assert routes(propose_rebalance(cloud)) == {"server": "b"}
    carry_out(cloud, plan)


def test_a_server_follows_the_one_that_its_hint_names(cloud):
    add_hosts(cloud, "a", "c", vcpus=3)
    add_hosts(cloud, "b", vcpus=2, memory_mb=262_144)
    leader = put_server(cloud, "a", name="leader")
    size = values.flavor(2)
    put_server(
        cloud,
        "a",
        size,
        name="follower",
        spec=build.spec(size, hints=Hints(same_host=(leader.id,))),
    )
    plan = propose_drain(cloud, "a")
    assert list(routes(plan).items()) == [("leader", "c"), ("follower", "c")]
    carry_out(cloud, plan)
