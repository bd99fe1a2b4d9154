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
from tests.support.manual import MEMBER, add_group, cloud_with_hosts, create_servers, quota_usage
from tests.unit.conductor.leases.steps import WAITS, get_lease, servers_of, submit_lease


def test_a_lease_is_stored_with_its_servers_and_charged(make_cloud, any_ledger):
    cloud = cloud_with_hosts(make_cloud, any_ledger)
    lease = get_lease(cloud, submit_lease(cloud, 3))
    assert (lease.state, lease.count, lease.due_at) == (LeaseState.PENDING, 3, cloud.now)
    assert lease.terms == WAITS
    members = servers_of(cloud, lease.id)
    assert {(s.state, s.task, s.task_sent_at) for s in members} == {(State.BUILDING, None, None)}
    assert (len(members), quota_usage(cloud).instances) == (3, 3)
    assert cloud.read(leases.open_by_state) == {LeaseState.PENDING: 1}
    assert cloud.read(leases.any_for_a_scheduler)
    assert (cloud.read(servers.count_building), cloud.read(servers.building_by_project)) == (0, {})


def test_a_quota_takes_a_lease_whole_or_not_at_all(make_cloud):
    cloud = cloud_with_hosts(make_cloud, quota={"instances": 2})
    with pytest.raises(HostlerError, match="instances"):
        create_servers(cloud, terms=WAITS, min_count=1, max_count=3)
    assert (cloud.read(leases.count_open), quota_usage(cloud)) == (0, Usage())


def test_bad_terms_are_refused_by_name(cloud):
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
            submit_lease(cloud, terms=terms)
    assert (cloud.read(leases.count_open), quota_usage(cloud)) == (0, Usage())


def test_a_repeat_names_the_lease_even_once_its_start_is_past(cloud):
    create_request = {
        "terms": Terms(kind=LeaseKind.RESERVATION, start=1000.0),
        "request_key": IdempotencyKey("k", ""),
    }
    lease_id = submit_lease(cloud, **create_request)
    cloud.now += 100
    with pytest.raises(Repeated) as repeat:
        submit_lease(cloud, **create_request)
    assert repeat.value.answer["lease_id"] == lease_id


def test_a_lease_may_bring_its_own_flavor(cloud):
    own = values.flavor(2, 512, id="own", cpu_milli=400)
    [server] = servers_of(cloud, submit_lease(cloud, 1, own_flavor=own, flavor_id="own"))
    assert (server.spec.flavor, quota_usage(cloud)) == (own, Usage().plus(own, 1))


def test_a_queue_shuts_out_no_boot_and_has_a_limit_of_its_own(make_cloud):
    cloud = cloud_with_hosts(make_cloud, conductor={"max_backlog": 1}, leases={"max_open": 2})
    first = submit_lease(cloud, 5)
    assert create_servers(cloud)
    with pytest.raises(Overloaded, match="max_backlog"):
        submit_lease(cloud, terms=Terms())
    submit_lease(cloud, 5)
    with pytest.raises(Overloaded, match="max_open"):
        submit_lease(cloud)
    cloud.operations.leases.cancel(MEMBER, first)
    assert submit_lease(cloud)


def test_a_lease_outlives_its_group(cloud):
    group_id = add_group(cloud, GroupPolicy.AFFINITY)
    lease_id = submit_lease(cloud, group_id=group_id)
    cloud.ledger.write(lambda tx: server_groups.delete(tx, group_id))
    assert get_lease(cloud, lease_id).group_id is None
