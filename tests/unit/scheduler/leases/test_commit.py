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
from scheduler.placement import large_creates
from scheduler.placement.planner import Planner
from tests.support import values
from tests.unit.scheduler import build

WHOLE_HOST = values.flavor(vcpus=2)
PINNED = values.flavor(vcpus=2, extra_specs={"hw:cpu_policy": "dedicated"})


@pytest.fixture
def overtake(site, monkeypatch):
    """Has another process do this just before the scheduler's next transaction but `after`."""

    def arrange(write, after=0):
        transaction, left = site.ledger.transaction, [after]

        def overtaken():
            left[0] -= 1
            if left[0] == -1:
                write()
            return transaction()

        monkeypatch.setattr(site.ledger, "transaction", overtaken)

    return arrange


@pytest.fixture
def commits(site, monkeypatch):
    """For each transaction, the servers that were planned under its lock and the leases written."""
    seen, transaction, plan = [], site.ledger.transaction, Planner.plan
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

    monkeypatch.setattr(site.ledger, "transaction", counted)
    monkeypatch.setattr(Planner, "plan", counted_plan)
    return seen


def boot_elsewhere(site, **fields):
    return lambda: site.boot(build.placer(site.ledger), **fields)


def fill(office, count):
    victims = [office.accept(preemptible=True) for _ in range(count)]
    office.serve()
    return victims


def test_no_lease_is_planned_under_the_lock_and_victims_are_stored_in_batches(
    site, office, commits, monkeypatch
):
    monkeypatch.setattr(commit, "MOST_VICTIMS", 2)
    site.add_hosts("a", "b", "c", vcpus=2)
    victims = fill(office, 6)
    lease = office.accept(1000, 60, count=3, size=WHOLE_HOST)
    began = len(commits)
    office.serve()
    assert max(written for _, written in commits[began:]) == 3
    assert not any(planned for planned, _ in commits)
    assert all(office.get(each).eviction for each in victims)
    assert (office.get(lease).state, office.get(lease).at_risk) == (LeaseState.RESERVED, False)


def test_the_next_scheduler_finishes_a_preemption_that_a_crash_cut_short(
    site, office, overtake, monkeypatch
):
    def crash():
        raise Unavailable("The scheduler died.")

    monkeypatch.setattr(commit, "MOST_VICTIMS", 2)
    site.add_hosts("a", "b", "c", vcpus=2)
    victims = fill(office, 6)
    lease = office.accept(1000, 60, count=3, size=WHOLE_HOST)
    overtake(crash, after=1)
    with pytest.raises(Unavailable):
        office.serve()
    assert (office.get(lease).at_risk, len(office.booked(lease))) == (True, 3)
    office.placer = build.placer(site.ledger)
    office.serve()
    assert all(office.get(each).eviction for each in victims)
    assert not office.get(lease).at_risk


def test_a_pass_that_changes_nothing_takes_no_lock(site, office, commits):
    site.add_hosts("a")
    office.submit(1000, 60)
    site.boot(office.placer)
    began = len(commits)
    office.serve()
    assert commits[began:] == []


def test_a_reservation_whose_room_a_boot_takes_meanwhile_finds_other_room(site, office, overtake):
    site.add_hosts("a", "b", "c", vcpus=2)
    lease = office.accept(1000, 60, count=2, size=WHOLE_HOST)
    overtake(boot_elsewhere(site))
    office.placer.leases.serve()
    assert (site.claims_by_host()["a"], office.booked(lease)) == (1, [("b", 1000), ("c", 1000)])


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_lease_whose_only_room_is_taken_meanwhile_is_refused(site, office, overtake, start):
    site.add_hosts("a", vcpus=2)
    lease = office.accept(start, 60, size=WHOLE_HOST)
    overtake(boot_elsewhere(site))
    office.serve()
    assert (office.get(lease).state, office.booked(lease)) == (LeaseState.REFUSED, [])


def test_a_boot_that_leaves_a_plan_its_room_does_not_void_it(site, office, overtake):
    site.add_hosts("a", vcpus=2)
    lease = office.accept()
    overtake(boot_elsewhere(site))
    assert office.placer.leases.serve().server_ids == [office.servers(lease)[0].id]


def test_pins_that_are_taken_meanwhile_are_chosen_again(site, office, overtake, caplog):
    cells = values.inventory(vcpus=4).spelt_out().cells
    site.add_hosts("a", vcpus=4, cells=cells, cpu_dedicated_set=(0, 1, 2, 3))
    pinned = {"size": PINNED, "spec": build.spec(PINNED)}
    lease = office.accept(**pinned)
    overtake(boot_elsewhere(site, **pinned))
    office.serve()
    with site.ledger.read() as db:
        (claim,) = claims.of_servers(db, [office.servers(lease)[0].id])
    assert (sorted(claim.fit.held_cpus), "was wrong" in caplog.text) == ([2, 3], False)


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_member_that_is_placed_meanwhile_counts(site, office, overtake, start):
    site.add_hosts("a", "b")
    group = values.group("anti-affinity")
    site.ledger.write(lambda tx: server_groups.add(tx, group))
    lease = office.accept(start, 60, group_id=group.id)
    overtake(boot_elsewhere(site, group_id=group.id))
    office.placer.leases.serve()
    assert office.booked(lease) != [("a", 1000)]
    office.serve(at=1000)
    assert office.servers(lease)[0].host == "b"


def test_members_that_are_planned_together_count_each_other(site, office):
    site.add_hosts("a")
    group = values.group("anti-affinity")
    site.ledger.write(lambda tx: server_groups.add(tx, group))
    both = [office.accept(group_id=group.id) for _ in range(2)]
    office.serve()
    assert [office.get(each).state for each in both] == ["running", "refused"]


def test_a_lease_that_is_cancelled_meanwhile_does_not_start(site, office, overtake):
    site.add_hosts("a")
    lease = office.accept()
    cancelled = replace(lease, state=LeaseState.CANCELLED, closed_at=0.0)
    overtake(lambda: site.ledger.write(lambda tx: leases.save_progress(tx, [cancelled])))
    office.serve()
    assert (office.get(lease).state, site.claims_by_host()) == ("cancelled", {"a": 0})


def test_a_preemption_is_not_called_off_if_a_boot_takes_the_room_meanwhile(site, office, overtake):
    site.add_hosts("a", vcpus=2)
    (victim,) = fill(office, 1)
    first, _ = office.submit(1000, 60), office.submit(1000, 60)
    closed = replace(first, state=LeaseState.CANCELLED, closed_at=0.0)
    site.ledger.write(lambda tx: server_changes.save(tx, [closed]))
    overtake(boot_elsewhere(site))
    office.placer.leases.serve()
    assert site.claims_by_host() == {"a": 2}
    assert office.get(victim).eviction.done_by == 1000


def test_a_start_that_was_planned_long_ago_is_planned_again(site, office, overtake):
    site.add_hosts("a")
    lease = office.accept(duration=60)
    overtake(lambda: setattr(office, "now", 30.0))
    office.serve()
    assert office.get(lease).ends_at == 90


def test_plain_servers_are_placed_while_a_lease_is_planned(site, office):
    site.add_hosts("a", "b", vcpus=8)
    lease, waiting, placed = office.accept(1000, 60, count=4), site.accept(), []

    def give_way():
        if not placed and office.get(lease).state is LeaseState.PENDING:
            placed.extend(office.placer.place([waiting]))

    office.placer.leases.fleet_cache.follow()
    office.placer.leases.fleet_cache.pacer.give_way = give_way
    office.serve()
    assert (placed, office.get(lease).state) == ([waiting], LeaseState.RESERVED)


@pytest.mark.parametrize(("room", "state"), [(3, State.BUILDING), (2, State.ERROR)])
def test_a_large_create_is_not_planned_under_the_lock(site, commits, monkeypatch, room, state):
    monkeypatch.setattr(large_creates, "MOST_SERVERS", 2)
    site.add_hosts("a", vcpus=room)
    assert {server.state for server in site.boot(build.placer(site.ledger), 3)} == {state}
    assert not any(planned for planned, _ in commits)


@pytest.mark.parametrize("change", ["a boot", "a host is disabled"])
def test_a_large_create_is_planned_again_if_it_loses_a_host(
    site, overtake, monkeypatch, caplog, change
):
    def disable():
        site.ledger.write(lambda tx: hosts.set_disabled(tx, "a", True))

    monkeypatch.setattr(large_creates, "MOST_SERVERS", 2)
    site.add_hosts(*"abcd", vcpus=1)
    ids, placer = site.accept(3), build.placer(site.ledger)
    overtake(boot_elsewhere(site) if change == "a boot" else disable, after=1)
    assert placer.place([ids]) == [ids]
    assert (site.hosts_of(ids), "was wrong" in caplog.text) == ([*"bcd"], False)


def of_disk(gib, host):
    size = values.flavor(root_gb=gib)
    return {"size": size, "spec": build.spec(size, hints=Hints(host=host))}


def test_a_reservation_is_refused_if_another_host_takes_its_pools_disk_meanwhile(
    site, office, overtake
):
    site.add_hosts("a", "b", disk_gb=100, storage="nfs")
    lease = office.accept(1000, 60, **of_disk(60, "a"))
    overtake(boot_elsewhere(site, **of_disk(60, "b")))
    office.serve()
    assert (office.get(lease).state, office.booked(lease)) == (LeaseState.REFUSED, [])


def test_a_lease_does_not_start_on_disk_that_is_booked_on_another_host_meanwhile(
    site, office, overtake
):
    site.add_hosts("a", "b", disk_gb=100, storage="nfs")
    reservation = office.submit(1000, 60, **of_disk(30, "b"))
    lease = office.accept(**of_disk(40, "a"))
    overtake(boot_elsewhere(site, **of_disk(40, "b")))
    office.serve()
    assert (office.get(lease).state, office.get(reservation).at_risk) == (LeaseState.REFUSED, False)


def test_a_reservation_is_at_risk_once_another_host_has_overdrawn_its_pool(site, office):
    site.add_hosts("a", "b", disk_gb=100, storage="nfs")
    lease = office.submit(1000, 60, **of_disk(60, "a"))
    office.serve()
    adopted = Claim("adopted", "b", values.flavor(root_gb=60).amounts)
    site.ledger.write(lambda tx: claims.add(tx, [adopted]))
    office.serve()
    assert office.get(lease).at_risk


def test_a_reservation_that_loses_its_room_meanwhile_keeps_to_its_projects_limit(
    site, office, overtake
):
    site.add_hosts("a", "b", vcpus=2)
    assert office.booked(office.submit(1000, 60, limited=True)) == [("a", 1000)]
    lease = office.accept(2000, 60, size=WHOLE_HOST, limited=True)
    overtake(boot_elsewhere(site, spec=build.spec(hints=Hints(host="a"))))
    office.serve()
    assert (office.get(lease).state, office.booked(lease)) == (LeaseState.REFUSED, [])
