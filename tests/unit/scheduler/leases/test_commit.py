"""Plans are made with no lock held, so others write between a plan and its commit."""

from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from conductor.leases import server_changes
from hostler.ledger import claims, hosts, leases, server_groups
from hostler.model.allocations import Claim
from hostler.model.errors import Unavailable
from hostler.model.leases import LeaseState
from hostler.model.needs import Hints
from hostler.model.servers import State
from scheduler.leases import commit
from scheduler.placement import boots
from scheduler.placement.planner import Planner
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import (
    accept_lease,
    bookings_of,
    get_lease,
    serve_leases,
    servers_of,
    submit_lease,
)
from tests.unit.scheduler.steps import (
    accept_servers,
    add_hosts,
    boot_servers,
    claims_by_host,
    hosts_of,
)

WHOLE_HOST = values.flavor(vcpus=2)
PINNED = values.flavor(vcpus=2, extra_specs={"hw:cpu_policy": "dedicated"})


@pytest.fixture
def overtake(cloud, monkeypatch):
    """Has another process do this just before the scheduler's next transaction but `after`."""

    def arrange(write, after=0):
        transaction, left = cloud.ledger.transaction, [after]

        def overtaken():
            left[0] -= 1
            if left[0] == -1:
                write()
            return transaction()

        monkeypatch.setattr(cloud.ledger, "transaction", overtaken)

    return arrange


@pytest.fixture
def commits(cloud, monkeypatch):
    """For each transaction, the servers that were planned under its lock and the leases written."""
    seen, transaction, plan = [], cloud.ledger.transaction, Planner.plan
    under_way = []

    @contextmanager
    def counted():
        under_way.append(0)
        try:
            with transaction() as tx:
                yield tx
            seen.append((under_way[-1], len(tx.changed_leases)))
        finally:
            under_way.pop()

    def counted_plan(planner, req_spec, *others):
        if under_way:
            under_way[-1] += req_spec.count
        return plan(planner, req_spec, *others)

    monkeypatch.setattr(cloud.ledger, "transaction", counted)
    monkeypatch.setattr(Planner, "plan", counted_plan)
    return seen


def boot_elsewhere(cloud, **fields):
    return lambda: boot_servers(cloud, build.placer(cloud.ledger), **fields)


def fill(cloud, count):
    victims = [accept_lease(cloud, preemptible=True) for _ in range(count)]
    serve_leases(cloud)
    return victims


def test_no_lease_is_planned_under_the_lock_and_victims_are_stored_in_batches(
    cloud, commits, monkeypatch
):
    monkeypatch.setattr(commit, "MOST_VICTIMS", 2)
    add_hosts(cloud, "a", "b", "c", vcpus=2)
    victims = fill(cloud, 6)
    lease = accept_lease(cloud, 1000, 60, count=3, size=WHOLE_HOST)
    began = len(commits)
    serve_leases(cloud)
    assert max(written for _, written in commits[began:]) == 3
    assert not any(planned for planned, _ in commits)
    assert all(get_lease(cloud, each).eviction for each in victims)
    assert (get_lease(cloud, lease).state, get_lease(cloud, lease).at_risk) == (
        LeaseState.RESERVED,
        False,
    )


def test_the_next_scheduler_finishes_a_preemption_that_a_crash_cut_short(
    cloud, overtake, monkeypatch
):
    def crash():
        raise Unavailable("The scheduler died.")

    monkeypatch.setattr(commit, "MOST_VICTIMS", 2)
    add_hosts(cloud, "a", "b", "c", vcpus=2)
    victims = fill(cloud, 6)
    lease = accept_lease(cloud, 1000, 60, count=3, size=WHOLE_HOST)
    overtake(crash, after=1)
    with pytest.raises(Unavailable):
        serve_leases(cloud)
    assert (get_lease(cloud, lease).at_risk, len(bookings_of(cloud, lease))) == (True, 3)
    cloud.placer = build.placer(cloud.ledger)
    serve_leases(cloud)
    assert all(get_lease(cloud, each).eviction for each in victims)
    assert not get_lease(cloud, lease).at_risk


def test_a_pass_that_changes_nothing_takes_no_lock(cloud, commits):
    add_hosts(cloud, "a")
    submit_lease(cloud, 1000, 60)
    boot_servers(cloud, cloud.placer)
    began = len(commits)
    serve_leases(cloud)
    assert commits[began:] == []


def test_a_reservation_whose_room_a_boot_takes_meanwhile_finds_other_room(cloud, overtake):
    add_hosts(cloud, "a", "b", "c", vcpus=2)
    lease = accept_lease(cloud, 1000, 60, count=2, size=WHOLE_HOST)
    overtake(boot_elsewhere(cloud))
    cloud.placer.leases.serve()
    assert (claims_by_host(cloud)["a"], bookings_of(cloud, lease)) == (
        1,
        [("b", 1000), ("c", 1000)],
    )


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_lease_whose_only_room_is_taken_meanwhile_is_refused(cloud, overtake, start):
    add_hosts(cloud, "a", vcpus=2)
    lease = accept_lease(cloud, start, 60, size=WHOLE_HOST)
    overtake(boot_elsewhere(cloud))
    serve_leases(cloud)
    assert (get_lease(cloud, lease).state, bookings_of(cloud, lease)) == (LeaseState.REFUSED, [])


def test_a_boot_that_leaves_a_plan_its_room_does_not_void_it(cloud, overtake):
    add_hosts(cloud, "a", vcpus=2)
    lease = accept_lease(cloud)
    overtake(boot_elsewhere(cloud))
    assert cloud.placer.leases.serve().server_ids == [servers_of(cloud, lease)[0].id]


def test_pins_that_are_taken_meanwhile_are_chosen_again(cloud, overtake, caplog):
    cells = values.inventory(vcpus=4).spelt_out().cells
    add_hosts(cloud, "a", vcpus=4, cells=cells, cpu_dedicated_set=(0, 1, 2, 3))
    pinned = {"size": PINNED, "spec": build.spec(PINNED)}
    lease = accept_lease(cloud, **pinned)
    overtake(boot_elsewhere(cloud, **pinned))
    serve_leases(cloud)
    with cloud.ledger.read() as db:
        (claim,) = claims.of_servers(db, [servers_of(cloud, lease)[0].id])
    assert (sorted(claim.fit.held_cpus), "was wrong" in caplog.text) == ([2, 3], False)


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_member_that_is_placed_meanwhile_counts(cloud, overtake, start):
    add_hosts(cloud, "a", "b")
    group = values.group("anti-affinity")
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    lease = accept_lease(cloud, start, 60, group_id=group.id)
    overtake(boot_elsewhere(cloud, group_id=group.id))
    cloud.placer.leases.serve()
    assert bookings_of(cloud, lease) != [("a", 1000)]
    serve_leases(cloud, at=1000)
    assert servers_of(cloud, lease)[0].host == "b"


def test_members_that_are_planned_together_count_each_other(cloud):
    add_hosts(cloud, "a")
    group = values.group("anti-affinity")
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    both = [accept_lease(cloud, group_id=group.id) for _ in range(2)]
    serve_leases(cloud)
    assert [get_lease(cloud, each).state for each in both] == ["running", "refused"]


def test_a_lease_that_is_cancelled_meanwhile_does_not_start(cloud, overtake):
    add_hosts(cloud, "a")
    lease = accept_lease(cloud)
    cancelled = replace(lease, state=LeaseState.CANCELLED, closed_at=0.0)
    overtake(lambda: cloud.ledger.write(lambda tx: leases.save_progress(tx, [cancelled])))
    serve_leases(cloud)
    assert (get_lease(cloud, lease).state, claims_by_host(cloud)) == ("cancelled", {"a": 0})


def test_a_preemption_is_not_called_off_if_a_boot_takes_the_room_meanwhile(cloud, overtake):
    add_hosts(cloud, "a", vcpus=2)
    (victim,) = fill(cloud, 1)
    first, _ = submit_lease(cloud, 1000, 60), submit_lease(cloud, 1000, 60)
    closed = replace(first, state=LeaseState.CANCELLED, closed_at=0.0)
    cloud.ledger.write(lambda tx: server_changes.save(tx, [closed]))
    overtake(boot_elsewhere(cloud))
    cloud.placer.leases.serve()
    assert claims_by_host(cloud) == {"a": 2}
    assert get_lease(cloud, victim).eviction.done_by == 1000


def test_a_start_that_was_planned_long_ago_is_planned_again(cloud, overtake):
    add_hosts(cloud, "a")
    lease = accept_lease(cloud, duration=60)
    overtake(lambda: setattr(cloud, "now", 30.0))
    serve_leases(cloud)
    assert get_lease(cloud, lease).ends_at == 90


def test_plain_servers_are_placed_while_a_lease_is_planned(cloud):
    add_hosts(cloud, "a", "b", vcpus=8)
    lease, waiting, placed = accept_lease(cloud, 1000, 60, count=4), accept_servers(cloud), []

    def give_way():
        if not placed and get_lease(cloud, lease).state is LeaseState.PENDING:
            placed.extend(cloud.placer.place([waiting]))

    cloud.placer.leases.fleet_cache.follow()
    cloud.placer.leases.fleet_cache.pacer.give_way = give_way
    serve_leases(cloud)
    assert (placed, get_lease(cloud, lease).state) == ([waiting], LeaseState.RESERVED)


@pytest.mark.parametrize(("room", "state"), [(3, State.BUILDING), (2, State.ERROR)])
def test_a_large_create_is_not_planned_under_the_lock(cloud, commits, monkeypatch, room, state):
    monkeypatch.setattr(boots, "MOST_UNDER_THE_LOCK", 2)
    add_hosts(cloud, "a", vcpus=room)
    assert {server.state for server in boot_servers(cloud, build.placer(cloud.ledger), 3)} == {
        state
    }
    assert not any(planned for planned, _ in commits)


@pytest.mark.parametrize("change", ["a boot", "a host is disabled"])
def test_a_large_create_is_planned_again_if_it_loses_a_host(
    cloud, overtake, monkeypatch, caplog, change
):
    def disable():
        cloud.ledger.write(lambda tx: hosts.set_disabled(tx, "a", True))

    monkeypatch.setattr(boots, "MOST_UNDER_THE_LOCK", 2)
    add_hosts(cloud, *"abcd", vcpus=1)
    ids, placer = accept_servers(cloud, 3), build.placer(cloud.ledger)
    overtake(boot_elsewhere(cloud) if change == "a boot" else disable, after=1)
    assert placer.place([ids]) == [ids]
    assert (hosts_of(cloud, ids), "was wrong" in caplog.text) == ([*"bcd"], False)


def of_disk(gib, host):
    size = values.flavor(root_gb=gib)
    return {"size": size, "spec": build.spec(size, hints=Hints(host=host))}


def test_a_reservation_is_refused_if_another_host_takes_its_pools_disk_meanwhile(cloud, overtake):
    add_hosts(cloud, "a", "b", disk_gb=100, storage="nfs")
    lease = accept_lease(cloud, 1000, 60, **of_disk(60, "a"))
    overtake(boot_elsewhere(cloud, **of_disk(60, "b")))
    serve_leases(cloud)
    assert (get_lease(cloud, lease).state, bookings_of(cloud, lease)) == (LeaseState.REFUSED, [])


def test_a_lease_does_not_start_on_disk_that_is_booked_on_another_host_meanwhile(cloud, overtake):
    add_hosts(cloud, "a", "b", disk_gb=100, storage="nfs")
    reservation = submit_lease(cloud, 1000, 60, **of_disk(30, "b"))
    lease = accept_lease(cloud, **of_disk(40, "a"))
    overtake(boot_elsewhere(cloud, **of_disk(40, "b")))
    serve_leases(cloud)
    assert (get_lease(cloud, lease).state, get_lease(cloud, reservation).at_risk) == (
        LeaseState.REFUSED,
        False,
    )


def test_a_reservation_is_at_risk_once_another_host_has_overdrawn_its_pool(cloud):
    add_hosts(cloud, "a", "b", disk_gb=100, storage="nfs")
    lease = submit_lease(cloud, 1000, 60, **of_disk(60, "a"))
    serve_leases(cloud)
    adopted = Claim("adopted", "b", values.flavor(root_gb=60).amounts)
    cloud.ledger.write(lambda tx: claims.add(tx, [adopted]))
    serve_leases(cloud)
    assert get_lease(cloud, lease).at_risk


def test_a_reservation_that_loses_its_room_meanwhile_keeps_to_its_projects_limit(cloud, overtake):
    add_hosts(cloud, "a", "b", vcpus=2)
    assert bookings_of(cloud, submit_lease(cloud, 1000, 60, limited=True)) == [("a", 1000)]
    lease = accept_lease(cloud, 2000, 60, size=WHOLE_HOST, limited=True)
    overtake(boot_elsewhere(cloud, spec=build.spec(hints=Hints(host="a"))))
    serve_leases(cloud)
    assert (get_lease(cloud, lease).state, bookings_of(cloud, lease)) == (LeaseState.REFUSED, [])
