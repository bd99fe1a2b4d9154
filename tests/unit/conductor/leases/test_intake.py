import math

import pytest

from hostler.ledger import leases, server_groups, servers
from hostler.model.errors import HostlerError, Invalid, Overloaded
from hostler.model.idempotency_keys import IdempotencyKey, Repeated
from hostler.model.leases import LeaseKind, LeaseState, Terms
from hostler.model.quotas import Usage
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import State
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.leases.bench import WAITS, LeaseBench


def test_a_lease_is_stored_with_its_servers_and_charged(any_ledger):
    bench = LeaseBench(any_ledger)
    lease = bench.lease(bench.submit(3))
    assert (lease.state, lease.count, lease.due_at) == (LeaseState.PENDING, 3, bench.now)
    assert lease.terms == WAITS
    members = bench.members(lease.id)
    assert {(s.state, s.task, s.task_sent_at) for s in members} == {(State.BUILDING, None, None)}
    assert (len(members), bench.usage().instances) == (3, 3)
    assert bench.read(leases.open_by_state) == {LeaseState.PENDING: 1}
    assert bench.read(leases.any_for_a_scheduler)
    assert (bench.read(servers.count_building), bench.read(servers.building_by_project)) == (0, {})


def test_a_quota_takes_a_lease_whole_or_not_at_all(ledger):
    bench = LeaseBench(ledger, quota={"instances": 2})
    with pytest.raises(HostlerError, match="instances"):
        bench.create(terms=WAITS, min_count=1, max_count=3)
    assert (bench.read(leases.count_open), bench.usage()) == (0, Usage())


def test_bad_terms_are_refused_by_name(bench):
    for terms, cause in [
        (Terms(kind=LeaseKind.RESERVATION, start=900.0), "in the past"),
        (Terms(kind=LeaseKind.RESERVATION, start=1e12), "days ahead"),
        (Terms(kind=LeaseKind.RESERVATION, start=math.nan), "start"),
        (Terms(kind=LeaseKind.RESERVATION), "needs a time"),
        (Terms(start=2000.0), "no other lease"),
        (Terms(kind=LeaseKind.RESERVATION, start=2000.0, preemptible=True), "preemptible"),
        *((Terms(duration=bad), "duration") for bad in (0.0, -1.0, 1e12, math.nan)),
    ]:
        with pytest.raises(Invalid, match=cause):
            bench.submit(terms=terms)
    assert (bench.read(leases.count_open), bench.usage()) == (0, Usage())


def test_a_repeat_names_the_lease_even_once_its_start_is_past(bench):
    order = {
        "terms": Terms(kind=LeaseKind.RESERVATION, start=1000.0),
        "request_key": IdempotencyKey("k", ""),
    }
    lease_id = bench.submit(**order)
    bench.now += 100
    with pytest.raises(Repeated) as repeat:
        bench.submit(**order)
    assert repeat.value.answer["lease_id"] == lease_id


def test_a_lease_may_bring_its_own_flavor(bench):
    own = values.flavor(2, 512, id="own", cpu_milli=400)
    [server] = bench.members(bench.submit(1, own_flavor=own, flavor_id="own"))
    assert (server.spec.flavor, bench.usage()) == (own, Usage().plus(own, 1))


def test_a_queue_shuts_out_no_boot_and_has_a_limit_of_its_own(ledger):
    bench = LeaseBench(ledger, conductor={"max_backlog": 1}, leases={"max_open": 2})
    first = bench.submit(5)
    assert bench.create()
    with pytest.raises(Overloaded, match="max_backlog"):
        bench.submit(terms=Terms())
    bench.submit(5)
    with pytest.raises(Overloaded, match="max_open"):
        bench.submit()
    bench.operations.leases.cancel(MEMBER, first)
    assert bench.submit()


def test_a_lease_outlives_its_group(bench):
    group_id = bench.group(GroupPolicy.AFFINITY)
    lease_id = bench.submit(group_id=group_id)
    bench.ledger.write(lambda tx: server_groups.delete(tx, group_id))
    assert bench.lease(lease_id).group_id is None
