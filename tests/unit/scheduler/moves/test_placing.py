import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from hostler.conf import defaults
from hostler.ledger import claims, hosts, moves, server_groups
from hostler.ledger.servers import explanations
from hostler.ledger.servers.states import save_states
from hostler.model.decisions import DryRunRequest, Outlook
from hostler.model.guest_specs import Machine
from hostler.model.hosts import CpuInfo
from hostler.model.identity import Caller
from hostler.model.leases import LeaseState
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.needs import Hints
from hostler.model.servers import Move, Retry, State, Task
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.conftest import Office

ADMIN = Caller("admin", "admins", frozenset({"admin"}), "req-move")


class Yard:
    def __init__(self, site):
        self.site, self.ledger = site, site.ledger
        self.placer = build.placer(self.ledger)

    def group(self, policy):
        group = values.group(policy)
        self.ledger.write(lambda tx: server_groups.add(tx, group))
        return group.id

    def boot(self, host, size=None, **fields):
        spec = build.spec(size, hints=Hints(host=host))
        return self.site.boot(self.placer, size=size, spec=spec, **fields)[0]

    def move(self, *some, kind=MoveKind.COLD, wanted=None, **wish):
        """The moves as the scheduler leaves them. It is asked about the first alone, if a unit."""
        begun = []
        for server in some:
            move = Move(
                uuid=values.new_id(),
                server_id=server.id,
                project_id=server.project_id,
                caller=ADMIN,
                wish=MoveRequest(kind=kind, **wish),
                source=server.host,
                former=server.spec,
                wanted=build.spec(wanted) if wanted else server.spec,
                created_at=0,
                updated_at=0,
            )
            begun.append(replace(server, state=State.ACTIVE, task=Task.MOVE_SCHEDULING, move=move))
        with self.ledger.transaction() as tx:
            save_states(tx, begun)
            moves.save(tx, begun)
        ids = [server.id for server in some]
        assert self.placer.place([ids[:1] if "unit" in wish else ids]) == [ids]
        with self.ledger.read() as db:
            found = moves.get_many(db, [server.move.uuid for server in begun])
        return [found[server.move.uuid] for server in begun]


@pytest.fixture
def yard(site):
    return Yard(site)


def destinations(some):
    return [move.destination for move in some]


def test_a_move_claims_both_ends_and_forgets_the_host_that_the_create_named(site, yard):
    site.add_hosts("a", "b", vcpus=1)
    assert destinations(yard.move(yard.boot("a"))) == ["b"]
    assert site.claims_by_host() == {"a": 1, "b": 1}
    assert site.boot(yard.placer)[0].state is State.ERROR


def test_a_refused_move_leaves_the_server_as_it_was(site, yard):
    site.add_hosts("a")
    server = yard.boot("a")
    (move,) = yard.move(server)
    assert move.status is MoveStatus.ERROR
    assert "It needs another host" in move.fault.message
    (after,) = site.servers([server.id])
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
def test_a_refused_move_is_explained_as_a_boot_is(site, yard, asked, code, outlook, suggested):
    site.add_hosts("a", "b", "full", vcpus=4)
    yard.boot("full", values.flavor(3))
    server = yard.boot("a", values.flavor(2))
    (move,) = yard.move(server, **asked)
    with site.ledger.read() as db:
        explanation = explanations.of_server(db, server)
    refusal = explanation.refusal
    assert (explanation.move.uuid, refusal.cause.code, refusal.outlook) == (
        move.uuid,
        code,
        outlook,
    )
    assert (refusal.suggestion and refusal.suggestion.setting) == suggested


def test_a_guest_with_a_small_share_moves_only_to_a_host_of_its_size(site, yard):
    site.add_hosts("a", vcpus=16)
    site.add_hosts("small", vcpus=2)
    (move,) = yard.move(yard.boot("a", values.flavor(16, cpu_milli=1000)))
    assert move.status is MoveStatus.ERROR
    assert "It needs 16 vCPUs, and the one host left offers 2 vCPUs" in move.fault.message


def test_anti_affine_servers_that_move_at_once_share_no_host(site, yard):
    site.add_hosts("a", "b", "d")
    site.add_hosts("c", vcpus=64, memory_mb=262_144)
    group_id = yard.group("anti-affinity")
    pair = [yard.boot(host, group_id=group_id) for host in "ab"]
    assert destinations(yard.move(*pair)) == ["c", "d"]


def test_an_affinity_group_moves_as_one_to_a_host_that_takes_all(site, yard):
    site.add_hosts("a", "c", vcpus=3)
    site.add_hosts("b", vcpus=2, memory_mb=262_144)
    group_id = yard.group("affinity")
    pair = [yard.boot("a", values.flavor(vcpus), group_id=group_id) for vcpus in (1, 2)]
    assert destinations(yard.move(pair[0])) == [None]
    assert destinations(yard.move(*pair, unit="both", preferred_host="b")) == ["c", "c"]


def test_a_boot_waits_while_its_affinity_group_moves_and_is_refused_if_it_may_revert(site, yard):
    site.add_hosts("a", "b")
    group_id = yard.group("affinity")
    server = yard.boot("a", group_id=group_id)
    (move,) = yard.move(server)
    newcomer = site.accept(group_id=group_id)
    assert yard.placer.place([newcomer]) == [[]]
    finished = replace(server, move=replace(move, status=MoveStatus.FINISHED))
    site.ledger.write(lambda tx: moves.save(tx, [finished]))
    assert yard.placer.place([newcomer]) == [newcomer]
    assert "1 of its moves may be reverted" in site.servers(newcomer)[0].fault.message
    dry_run = yard.placer.dry_run(
        DryRunRequest(spec=build.spec(), project_id="p", group_id=group_id)
    )
    assert (dry_run.hosts, dry_run.room, dry_run.refusal.cause.code) == ((), 0, "group-moving")


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_lease_waits_while_its_affinity_group_moves_as_a_boot_does(site, yard, start):
    site.add_hosts("a", "b")
    office, group_id = Office(site), yard.group("affinity")
    server = yard.boot("a", group_id=group_id)
    (move,) = yard.move(server)
    lease = office.submit(start, 60, group_id=group_id)
    assert lease.state is LeaseState.PENDING
    finished = replace(server, move=replace(move, status=MoveStatus.FINISHED))
    site.ledger.write(lambda tx: moves.save(tx, [finished]))
    office.serve()
    assert "1 of its moves may be reverted" in office.get(lease).fault.message


def test_a_leases_failed_build_is_not_placed_again_while_its_affinity_group_moves(site, yard):
    site.add_hosts("a", "b")
    office, group_id = Office(site), yard.group("affinity")
    server = yard.boot("a", group_id=group_id)
    (leased,) = office.servers(office.submit(duration=60, group_id=group_id))
    retry = Retry(failed_hosts=("a",), named_hosts=(), last_failure="It failed.")
    with site.ledger.transaction() as tx:
        claims.release(tx, [(leased.id, "a")])
        save_states(tx, [replace(leased, task=Task.SCHEDULING, host=None, retry=retry)])
    assert destinations(yard.move(server)) == ["b"]
    yard.placer.place([[leased.id]])
    assert [(s.task, s.host) for s in site.servers([leased.id])] == [(Task.SCHEDULING, None)]


def test_moves_count_among_a_schedulers_decisions(site, yard):
    def counts():
        name = "hostler_scheduler_decisions_total"
        return [REGISTRY.get_sample_value(name, {"result": r}) for r in ("placed", "refused")]

    site.add_hosts("a", "b", "c", vcpus=1)
    pair = [yard.boot(host) for host in "ab"]
    placed, refused = counts()
    yard.move(*pair)
    assert counts() == [placed + 1, refused + 1]


def test_an_evacuee_follows_its_group_and_its_disks(site, yard):
    site.add_hosts("a", "b", "c", storage="nfs")
    site.add_hosts("d", vcpus=64, memory_mb=262_144)
    group_id = yard.group("affinity")
    pair = [yard.boot("a", group_id=group_id) for _ in range(2)]
    site.ledger.write(lambda tx: hosts.set_forced_down(tx, "a", True))
    moved = yard.move(*pair, kind=MoveKind.EVACUATION)
    assert [(move.destination, move.shared) for move in moved] == [("b", True)] * 2


def test_a_resize_on_the_same_host_holds_the_larger_of_each_amount(site, yard):
    site.add_hosts("a", vcpus=4, memory_mb=8192)
    yard.placer = build.placer(site.ledger, defaults(DEFAULT={"allow_resize_to_same_host": True}))
    server = yard.boot("a", values.flavor(3, 6144))
    (move,) = yard.move(server, kind=MoveKind.RESIZE, wanted=values.flavor(4, 4096))
    with site.ledger.read() as db:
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
def test_a_destination_must_be_able_to_run_the_guest(site, yard, other, kind, said):
    site.add_hosts("a", cpu_info=CpuInfo(features=("avx2",)))
    site.add_hosts("b", **other)
    machine = Machine(machine_type="pc-q35-7.2", cpu_mode="host-model", cpu_model="Skylake")
    (move,) = yard.move(yard.boot("a", machine=machine), kind=kind)
    assert said in move.fault.detail
