import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from hostler.conf import defaults
from hostler.ledger import claims, hosts, moves
from hostler.ledger.servers import placements
from hostler.ledger.servers.states import save_states
from hostler.model.decisions import DryRunRequest, Outlook
from hostler.model.guest_specs import Machine
from hostler.model.hosts import CpuInfo
from hostler.model.leases import LeaseState
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.servers import Retry, State, Task
from tests.support import values
from tests.support.manual import add_group
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import get_lease, serve_leases, servers_of, submit_lease
from tests.unit.scheduler.plans.steps import boot_on, destinations, place_move
from tests.unit.scheduler.steps import (
    accept_servers,
    add_hosts,
    boot_servers,
    claims_by_host,
    get_servers,
)


def test_a_move_claims_both_ends_and_forgets_the_host_that_the_create_named(cloud):
    add_hosts(cloud, "a", "b", vcpus=1)
    assert destinations(place_move(cloud, boot_on(cloud, "a"))) == ["b"]
    assert claims_by_host(cloud) == {"a": 1, "b": 1}
    assert boot_servers(cloud, cloud.placer)[0].state is State.ERROR


def test_a_refused_move_leaves_the_server_as_it_was(cloud):
    add_hosts(cloud, "a")
    server = boot_on(cloud, "a")
    (move,) = place_move(cloud, server)
    assert move.status is MoveStatus.ERROR
    assert "It needs another host" in move.fault.message
    (after,) = get_servers(cloud, [server.id])
    assert (after.state, after.task, after.move, after.host) == (State.ACTIVE, None, None, "a")


@pytest.mark.parametrize(
    ("asked", "code", "outlook", "suggested"),
    [
        (
            {"kind": MoveKind.RESIZE, "wanted": values.flavor(9)},
            "cpu-too-small",
            Outlook.NEVER,
            "vcpus",
        ),
        ({"host": "full"}, "cpu-full", Outlook.NOT_NOW, "host"),
        ({"kind": MoveKind.LIVE, "shared_only": True}, "other-storage", Outlook.NEVER, None),
    ],
)
def test_a_refused_move_is_explained_as_a_boot_is(cloud, asked, code, outlook, suggested):
    add_hosts(cloud, "a", "b", "full", vcpus=4)
    boot_on(cloud, "full", values.flavor(3))
    server = boot_on(cloud, "a", values.flavor(2))
    (move,) = place_move(cloud, server, **asked)
    with cloud.ledger.read() as db:
        explanation = placements.explanation_of(db, server)
    refusal = explanation.refusal
    assert (explanation.move.uuid, refusal.cause.code, refusal.outlook) == (
        move.uuid,
        code,
        outlook,
    )
    assert (refusal.suggestion and refusal.suggestion.setting) == suggested


def test_a_guest_with_a_small_share_moves_only_to_a_host_of_its_size(cloud):
    add_hosts(cloud, "a", vcpus=16)
    add_hosts(cloud, "small", vcpus=2)
    (move,) = place_move(cloud, boot_on(cloud, "a", values.flavor(16, cpu_milli=1000)))
    assert move.status is MoveStatus.ERROR
    assert "It needs 16 vCPUs, and the one host left offers 2 vCPUs" in move.fault.message


def test_anti_affine_servers_that_move_at_once_share_no_host(cloud):
    add_hosts(cloud, "a", "b", "d")
    add_hosts(cloud, "c", vcpus=64, memory_mb=262_144)
    group_id = add_group(cloud, "anti-affinity")
    pair = [boot_on(cloud, host, group_id=group_id) for host in "ab"]
    assert destinations(place_move(cloud, *pair)) == ["c", "d"]


def test_an_affinity_group_moves_as_one_to_a_host_that_takes_all(cloud):
    add_hosts(cloud, "a", "c", vcpus=3)
    add_hosts(cloud, "b", vcpus=2, memory_mb=262_144)
    group_id = add_group(cloud, "affinity")
    pair = [boot_on(cloud, "a", values.flavor(vcpus), group_id=group_id) for vcpus in (1, 2)]
    assert destinations(place_move(cloud, pair[0])) == [None]
    assert destinations(place_move(cloud, *pair, group_move="both", preferred_host="b")) == [
        "c",
        "c",
    ]


def test_a_boot_waits_while_its_affinity_group_moves_and_is_refused_if_it_may_revert(cloud):
    add_hosts(cloud, "a", "b")
    group_id = add_group(cloud, "affinity")
    server = boot_on(cloud, "a", group_id=group_id)
    (move,) = place_move(cloud, server)
    newcomer = accept_servers(cloud, group_id=group_id)
    assert cloud.placer.place([newcomer]) == [[]]
    finished = replace(server, move=replace(move, status=MoveStatus.FINISHED))
    cloud.ledger.write(lambda tx: moves.save(tx, [finished]))
    assert cloud.placer.place([newcomer]) == [newcomer]
    assert "1 of its moves may be reverted" in get_servers(cloud, newcomer)[0].fault.message
    dry_run = cloud.placer.dry_run(
        DryRunRequest(spec=build.spec(), project_id="p", group_id=group_id)
    )
    assert (dry_run.hosts, dry_run.room, dry_run.refusal.cause.code) == ((), 0, "group-moving")


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_lease_waits_while_its_affinity_group_moves_as_a_boot_does(cloud, start):
    add_hosts(cloud, "a", "b")
    group_id = add_group(cloud, "affinity")
    server = boot_on(cloud, "a", group_id=group_id)
    (move,) = place_move(cloud, server)
    lease = submit_lease(cloud, start, 60, group_id=group_id)
    assert lease.state is LeaseState.PENDING
    finished = replace(server, move=replace(move, status=MoveStatus.FINISHED))
    cloud.ledger.write(lambda tx: moves.save(tx, [finished]))
    serve_leases(cloud)
    assert "1 of its moves may be reverted" in get_lease(cloud, lease).fault.message


def test_a_leases_failed_build_is_not_placed_again_while_its_affinity_group_moves(cloud):
    add_hosts(cloud, "a", "b")
    group_id = add_group(cloud, "affinity")
    server = boot_on(cloud, "a", group_id=group_id)
    (leased,) = servers_of(cloud, submit_lease(cloud, duration=60, group_id=group_id))
    retry = Retry(failed_hosts=("a",), named_hosts=(), last_failure="It failed.")
    with cloud.ledger.transaction() as tx:
        claims.release(tx, [(leased.id, "a")])
        save_states(tx, [replace(leased, task=Task.SCHEDULING, host=None, retry=retry)])
    assert destinations(place_move(cloud, server)) == ["b"]
    cloud.placer.place([[leased.id]])
    assert [(s.task, s.host) for s in get_servers(cloud, [leased.id])] == [(Task.SCHEDULING, None)]


def test_moves_count_among_a_schedulers_decisions(cloud):
    def counts():
        name = "hostler_scheduler_decisions_total"
        return [REGISTRY.get_sample_value(name, {"result": r}) for r in ("placed", "refused")]

    add_hosts(cloud, "a", "b", "c", vcpus=1)
    pair = [boot_on(cloud, host) for host in "ab"]
    placed, refused = counts()
    place_move(cloud, *pair)
    assert counts() == [placed + 1, refused + 1]


def test_an_evacuee_follows_its_group_and_its_disks(cloud):
    add_hosts(cloud, "a", "b", "c", storage="nfs")
    add_hosts(cloud, "d", vcpus=64, memory_mb=262_144)
    group_id = add_group(cloud, "affinity")
    pair = [boot_on(cloud, "a", group_id=group_id) for _ in range(2)]
    cloud.ledger.write(lambda tx: hosts.set_forced_down(tx, "a", True))
    moved = place_move(cloud, *pair, kind=MoveKind.EVACUATION)
    assert [(move.destination, move.shared) for move in moved] == [("b", True)] * 2


def test_a_resize_on_the_same_host_holds_the_larger_of_each_amount(cloud):
    add_hosts(cloud, "a", vcpus=4, memory_mb=8192)
    cloud.placer = build.placer(cloud.ledger, defaults(DEFAULT={"allow_resize_to_same_host": True}))
    server = boot_on(cloud, "a", values.flavor(3, 6144))
    (move,) = place_move(cloud, server, kind=MoveKind.RESIZE, wanted=values.flavor(4, 4096))
    with cloud.ledger.read() as db:
        (held,) = claims.of_servers(db, [server.id])
    assert (move.destination, held.amounts) == ("a", values.flavor(4, 6144).amounts)


@pytest.mark.parametrize(
    ("other", "kind", "said"),
    [
        ({"machine_types": ("pc-q35-6.0",)}, MoveKind.COLD, "the machine type pc-q35-7.2"),
        ({"cpu_models": ("Nehalem",)}, MoveKind.COLD, "the CPU model Skylake"),
        ({}, MoveKind.LIVE, "lacks 1, such as avx2"),
        ({"hypervisor_type": "QEMU"}, MoveKind.EVACUATION, "has QEMU on x86_64"),
    ],
)
def test_a_destination_must_be_able_to_run_the_guest(cloud, other, kind, said):
    add_hosts(cloud, "a", cpu_info=CpuInfo(features=("avx2",)))
    add_hosts(cloud, "b", **other)
    machine = Machine(machine_type="pc-q35-7.2", cpu_mode="host-model", cpu_model="Skylake")
    (move,) = place_move(cloud, boot_on(cloud, "a", machine=machine), kind=kind)
    assert said in move.fault.detail
