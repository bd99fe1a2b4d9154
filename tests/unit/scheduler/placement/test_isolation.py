"""An error outside any rule fails the request that causes it, and no other."""

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, leases
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Amounts, Claim
from hostler.model.errors import Unavailable
from hostler.model.leases import LeaseState
from hostler.model.servers import State
from scheduler.leases import preemption
from scheduler.leases.plan import LeasePlan
from scheduler.placement.request_specs import AffinityInfo
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import accept_lease, get_lease, serve_leases, servers_of
from tests.unit.scheduler.steps import accept_servers, add_hosts, get_servers, hosts_of, quota_used

ODD = values.flavor(vcpus=3)


def raising(error, when=lambda *_: True, otherwise=None):
    def stand_in(*arguments):
        if when(*arguments):
            raise error
        return otherwise(*arguments)

    return stand_in


def test_a_create_that_fails_its_batch_is_refused_alone(cloud, monkeypatch):
    add_hosts(cloud, "a", vcpus=16, memory_mb=16_384)
    odd = raising(KeyError(), lambda _, some: some[0].spec.flavor == ODD, AffinityInfo.req_spec_of)
    monkeypatch.setattr(AffinityInfo, "req_spec_of", odd)
    calls = [accept_servers(cloud, 2), accept_servers(cloud, 2, ODD), accept_servers(cloud)]
    assert build.placer(cloud.ledger).place(calls) == calls
    assert [hosts_of(cloud, ids) for ids in calls] == [["a", "a"], [None, None], ["a"]]
    assert "planning it raised an error" in get_servers(cloud, calls[1])[1].fault.message
    assert quota_used(cloud).instances == 3


def test_an_error_that_any_batch_would_meet_fails_no_request(cloud, monkeypatch):
    add_hosts(cloud, "a")
    ids = accept_servers(cloud)
    monkeypatch.setattr(AffinityInfo, "__init__", raising(KeyError()))
    with pytest.raises(KeyError):
        build.placer(cloud.ledger).place([ids])
    assert get_servers(cloud, ids)[0].fault is None


def test_a_lease_that_fails_its_planning_is_refused_alone(cloud, monkeypatch):
    add_hosts(cloud, "a", vcpus=2)
    cloud.placer = build.placer(cloud.ledger)
    monkeypatch.setattr(preemption, "choose_victims", raising(MemoryError()))
    three = [accept_lease(cloud), accept_lease(cloud, 1000, 60, size=ODD), accept_lease(cloud)]
    serve_leases(cloud)
    assert [get_lease(cloud, each).state for each in three] == ["running", "refused", "running"]
    assert "planning it raised an error" in get_lease(cloud, three[1]).fault.message


def test_a_lease_that_fails_its_commit_is_refused_alone(cloud, monkeypatch):
    add_hosts(cloud, "a", vcpus=16, memory_mb=16_384)
    cloud.placer = build.placer(cloud.ledger)
    three = [accept_lease(cloud), accept_lease(cloud, size=ODD), accept_lease(cloud)]
    odd = raising(KeyError(), lambda plan, *_: three[1].id in plan.starts, LeasePlan.store)
    monkeypatch.setattr(LeasePlan, "store", odd)
    serve_leases(cloud)
    assert [get_lease(cloud, each).state for each in three] == ["running", "refused", "running"]


def test_an_outage_is_no_leases_fault(cloud, monkeypatch):
    add_hosts(cloud, "a", vcpus=2)
    cloud.placer = build.placer(cloud.ledger)
    lease = accept_lease(cloud, 1000, 60, size=ODD)
    monkeypatch.setattr(preemption, "choose_victims", raising(Unavailable("The database is away.")))
    for _ in range(2):
        with pytest.raises(Unavailable):
            serve_leases(cloud)
    assert get_lease(cloud, lease).state is LeaseState.PENDING


def test_a_lease_that_failed_here_is_not_closed_once_another_scheduler_has_given_it_disks(
    cloud, monkeypatch
):
    add_hosts(cloud, "a")
    cloud.placer = build.placer(cloud.ledger)
    other = build.placer(cloud.ledger)
    lease = accept_lease(cloud, "queue", preemptible=True)
    with monkeypatch.context() as patch:
        patch.setattr(LeasePlan, "store", raising(KeyError()))
        cloud.placer.leases.serve()
    other.leases.serve()
    running, (server,) = get_lease(cloud, lease), servers_of(cloud, lease)
    with cloud.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        save_states(tx, [replace(server, state=State.SUSPENDED, task=None)])
        leases.save_progress(tx, [replace(running, state=LeaseState.SUSPENDED)])
    serve_leases(cloud)
    assert get_lease(cloud, lease).state is LeaseState.SUSPENDED
