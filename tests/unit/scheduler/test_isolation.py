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
from tests.unit.scheduler.leases.conftest import Office

ODD = values.flavor(vcpus=3)


def raising(error, when=lambda *_: True, otherwise=None):
    def stand_in(*arguments):
        if when(*arguments):
            raise error
        return otherwise(*arguments)

    return stand_in


def test_a_create_that_fails_its_batch_is_refused_alone(site, monkeypatch):
    site.add_hosts("a", vcpus=16, memory_mb=16_384)
    odd = raising(KeyError(), lambda _, some: some[0].spec.flavor == ODD, AffinityInfo.req_spec_of)
    monkeypatch.setattr(AffinityInfo, "req_spec_of", odd)
    calls = [site.accept(2), site.accept(2, ODD), site.accept()]
    assert build.placer(site.ledger).place(calls) == calls
    assert [site.hosts_of(ids) for ids in calls] == [["a", "a"], [None, None], ["a"]]
    assert "planning it raised an error" in site.servers(calls[1])[1].fault.message
    assert site.quota_used().instances == 3


def test_an_error_that_any_batch_would_meet_fails_no_request(site, monkeypatch):
    site.add_hosts("a")
    ids = site.accept()
    monkeypatch.setattr(AffinityInfo, "__init__", raising(KeyError()))
    with pytest.raises(KeyError):
        build.placer(site.ledger).place([ids])
    assert site.servers(ids)[0].fault is None


def test_a_lease_that_fails_its_planning_is_refused_alone(site, monkeypatch):
    site.add_hosts("a", vcpus=2)
    office = Office(site)
    monkeypatch.setattr(preemption, "choose_victims", raising(MemoryError()))
    three = [office.accept(), office.accept(1000, 60, size=ODD), office.accept()]
    office.serve()
    assert [office.get(each).state for each in three] == ["running", "refused", "running"]
    assert "planning it raised an error" in office.get(three[1]).fault.message


def test_a_lease_that_fails_its_commit_is_refused_alone(site, monkeypatch):
    site.add_hosts("a", vcpus=16, memory_mb=16_384)
    office = Office(site)
    three = [office.accept(), office.accept(size=ODD), office.accept()]
    odd = raising(KeyError(), lambda plan, *_: three[1].id in plan.starts, LeasePlan.store)
    monkeypatch.setattr(LeasePlan, "store", odd)
    office.serve()
    assert [office.get(each).state for each in three] == ["running", "refused", "running"]


def test_an_outage_is_no_leases_fault(site, monkeypatch):
    site.add_hosts("a", vcpus=2)
    office = Office(site)
    lease = office.accept(1000, 60, size=ODD)
    monkeypatch.setattr(preemption, "choose_victims", raising(Unavailable("The database is away.")))
    for _ in range(2):
        with pytest.raises(Unavailable):
            office.serve()
    assert office.get(lease).state is LeaseState.PENDING


def test_a_lease_that_failed_here_is_not_closed_once_another_scheduler_has_given_it_disks(
    site, monkeypatch
):
    site.add_hosts("a")
    office, other = Office(site), build.placer(site.ledger)
    lease = office.accept("queue", preemptible=True)
    with monkeypatch.context() as patch:
        patch.setattr(LeasePlan, "store", raising(KeyError()))
        office.placer.leases.serve()
    other.leases.serve()
    running, (server,) = office.get(lease), office.servers(lease)
    with site.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        save_states(tx, [replace(server, state=State.SUSPENDED, task=None)])
        leases.save_progress(tx, [replace(running, state=LeaseState.SUSPENDED)])
    office.serve()
    assert office.get(lease).state is LeaseState.SUSPENDED
