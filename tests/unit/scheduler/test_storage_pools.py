"""Hosts that keep their guests on one file system."""

import pytest

from conductor.audit.report import audit
from hostler.conf import defaults
from hostler.ledger import claims, hosts
from hostler.ledger.claims import storage_pools
from hostler.model.allocations import Claim
from hostler.model.leases import LeaseState
from hostler.model.moves import MoveKind
from hostler.model.needs import Hints, Needs
from hostler.model.plans import Goal
from hostler.model.servers import Spec
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import submit_lease
from tests.unit.scheduler.plans.steps import (
    boot_on,
    carry_out,
    destinations,
    place_move,
    propose_drain,
    propose_rebalance,
    put_server,
)
from tests.unit.scheduler.steps import (
    add_hosts,
    boot_servers,
    claims_by_host,
    cloud_for_scheduling,
    get_servers,
)


def disk(gib, vcpus=1):
    return values.flavor(vcpus, root_gb=gib)


@pytest.fixture
def pool(cloud):
    add_hosts(cloud, "a", "b", "c", disk_gb=100, storage="nfs")
    return cloud


def used_gib(cloud):
    with cloud.ledger.read() as db:
        return storage_pools.get_many(db, ["nfs"])["nfs"].used_mb // 1024


def overcommitted(cloud):
    found = audit(cloud.ledger, cloud.conf, 600).violations
    return [each.message for each in found if each.code.endswith("-overcommitted")]


def test_schedulers_claim_a_pool_once_and_refuse_in_its_numbers(pool):
    placers = [build.placer(pool.ledger) for _ in range(2)]
    *placed, refused = (boot_servers(pool, placers[n % 2], size=disk(30))[0] for n in range(4))
    assert sorted(server.host for server in placed) == ["a", "b", "c"]
    assert refused.host is None
    said = "has 10240 MiB free of 102400 on storage that it shares with 2 other hosts"
    assert "It needs 30720 MiB of disk" in refused.fault.message
    assert said in refused.fault.message
    pool.ledger.write(lambda tx: claims.release(tx, [(placed[0].id, placed[0].host)]))
    assert boot_servers(pool, placers[0], size=disk(40))[0].host


def test_one_create_counts_its_own_servers_and_spills_to_other_storage(pool):
    add_hosts(pool, "local", disk_gb=40, vcpus=1)
    booted = boot_servers(pool, build.placer(pool.ledger), 5, disk(40), min_count=1)
    assert sum(server.host is not None for server in booted) == 3
    assert (used_gib(pool), claims_by_host(pool)["local"]) == (80, 1)


def test_the_host_that_offers_least_sets_the_capacity(pool):
    add_hosts(pool, "c", disk_gb=100, storage="nfs", reserved_host_disk_mb=51200)
    (server,) = boot_servers(pool, build.placer(pool.ledger), size=disk(60))
    assert "offers 51200 MiB when empty" in server.fault.message


def test_the_ledger_refuses_what_a_wrong_view_would_claim(pool):
    put_server(pool, "a", disk(60))
    with pytest.raises(claims.Overcommit, match="40960 MiB free for 61440 MiB more"):
        put_server(pool, "b", disk(60))
    assert used_gib(pool) == 60


def test_a_pool_that_is_past_its_capacity_is_audited_and_still_lets_servers_move_and_wake(cloud):
    add_hosts(cloud, "a", "b", "c", disk_gb=100)
    first, second = boot_on(cloud, "a", disk(60)), boot_on(cloud, "b", disk(60))
    assert overcommitted(cloud) == []
    add_hosts(cloud, "a", "b", "c", disk_gb=100, storage="nfs")
    assert destinations(place_move(cloud, first)) == ["c"]
    cloud.ledger.write(lambda tx: claims.exchange(tx, [Claim(second.id, "b", disk(60).amounts)]))
    assert overcommitted(cloud) == [
        "Claims on the storage nfs, which 3 hosts share, add up to 122880 MiB of disk, "
        "and its capacity is 102400."
    ]
    assert boot_on(cloud, "c", disk(1)).host is None


@pytest.mark.parametrize("kind", list(MoveKind))
def test_a_move_within_a_pool_takes_no_more_of_it(pool, kind):
    one, other = boot_on(pool, "a", disk(45)), boot_on(pool, "a", disk(45))
    assert all(destinations(place_move(pool, one, other, kind=kind)))
    assert (used_gib(pool), overcommitted(pool)) == (90, [])
    # The source's claim ends first, and the disks stay.
    pool.ledger.write(lambda tx: claims.release(tx, [(one.id, "a")]))
    assert boot_on(pool, "c", disk(11)).host is None
    assert boot_on(pool, "c", disk(10)).host == "c"


def test_a_move_into_a_pool_and_a_resize_of_disks_need_room_for_a_copy(pool):
    add_hosts(pool, "local", disk_gb=50)
    inside, outside = boot_on(pool, "a", disk(51)), boot_on(pool, "local", disk(50))
    assert destinations(place_move(pool, outside)) == [None]
    assert destinations(place_move(pool, inside, kind=MoveKind.RESIZE, wanted=disk(52))) == [None]
    pool.placer = build.placer(pool.ledger, defaults(DEFAULT={"allow_resize_to_same_host": True}))
    (inside,) = get_servers(pool, [inside.id])
    assert destinations(place_move(pool, inside, kind=MoveKind.RESIZE, wanted=disk(100))) == ["a"]
    assert used_gib(pool) == 100


def test_each_database_counts_a_moving_server_once_and_guards_the_pool(make_cloud, any_ledger):
    cloud = cloud_for_scheduling(make_cloud, any_ledger)
    add_hosts(cloud, "a", "b", "c", disk_gb=100, storage="nfs")
    assert (destinations(place_move(cloud, boot_on(cloud, "a", disk(60)))), used_gib(cloud)) == (
        ["b"],
        60,
    )
    with pytest.raises(claims.PoolOvercommit):
        cloud.ledger.write(lambda tx: claims.add(tx, [Claim("other", "c", disk(41).amounts)]))


def test_plans_move_servers_within_a_full_pool(pool):
    for _ in range(4):
        put_server(pool, "a", disk(25, vcpus=2))
    assert len(propose_drain(pool, "a").moves) == 4
    carry_out(pool, propose_rebalance(pool, Goal.SPREAD))
    assert (sorted(claims_by_host(pool).values()), used_gib(pool)) == ([1, 1, 2], 100)


def test_a_drain_and_headroom_count_a_pool_once(pool):
    add_hosts(pool, "local", disk_gb=200)
    for _ in range(2):
        put_server(pool, "local", disk(60))
    assert len(propose_drain(pool, "local").moves) == 1
    losses = pool.placer.plan_service().headroom().hosts.losses
    assert [(loss.name, loss.stranded) for loss in losses] == [("local", 1)]


def test_bookings_share_a_pool_only_while_they_overlap(pool):

    def reserve(host, start, gib):
        spec = build.spec(disk(gib), hints=Hints(host=host))
        return submit_lease(pool, start, 1000, size=disk(gib), spec=spec).state

    assert reserve("a", 10_000, 60) is reserve("b", 11_000, 60) is LeaseState.RESERVED
    assert reserve("c", 10_500, 60) is LeaseState.REFUSED
    (refused,) = boot_servers(pool, pool.placer, size=disk(41))
    assert "41984 MiB of disk, and that room is booked" in refused.fault.message
    assert submit_lease(pool, "now", 1000, size=disk(100)).state is LeaseState.RUNNING
    assert reserve("c", 5000, 100) is LeaseState.RESERVED
    assert overcommitted(pool) == []


def test_the_audit_finds_bookings_that_their_pool_cannot_hold(cloud):
    add_hosts(cloud, "a", "b", disk_gb=100)
    assert submit_lease(cloud, 10_000, 1000, count=2, size=disk(60)).state is LeaseState.RESERVED
    reports = dict.fromkeys("ab", ("agent", values.inventory(disk_gb=100, storage="nfs")))
    cloud.ledger.write(lambda tx: hosts.report(tx, reports))
    (message,) = overcommitted(cloud)
    assert message.startswith("In 10000 s, with what is booked: Claims on the storage nfs")


def placed_on(cloud, placer, **fields):
    return boot_servers(cloud, placer, **fields)[0].host


def asking(requirements=None, **capabilities):
    needs, hints = Needs(capabilities=tuple(capabilities.items())), Hints(requirements=requirements)
    return {"spec": Spec(flavor=values.flavor(), image=values.IMAGE, needs=needs, hints=hints)}


@pytest.mark.parametrize(
    "wanted",
    [
        asking(free_disk_mb=">= 51200"),
        asking(disk_mb_used="<= 51200"),
        asking("FREE_DISK > 51200"),
        asking("USED_DISK < 51200"),
    ],
)
def test_conditions_on_the_disk_read_the_whole_pool(pool, wanted):
    add_hosts(pool, *"defghijkl", disk_gb=100, storage="nfs")
    placer = build.placer(pool.ledger)
    assert placed_on(pool, placer, **wanted)
    assert placed_on(pool, placer, size=disk(60))
    assert placed_on(pool, placer, **wanted) is None


def test_the_disk_weigher_prefers_a_free_disk_to_an_empty_host_of_a_full_pool(pool):
    add_hosts(pool, "local", disk_gb=50)
    placer = build.placer(pool.ledger)
    assert placed_on(pool, placer, size=disk(90)) != "local"
    assert placed_on(pool, placer, size=disk(1)) == "local"
