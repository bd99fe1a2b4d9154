"""An error outside any rule fails the request that causes it, and no other."""

import pytest

from hostler.model.errors import Unavailable
from hostler.model.leases import LeaseState
from scheduler.batch import Surroundings
from scheduler.leases import victims
from scheduler.leases.entries import Entries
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
    odd = raising(KeyError(), lambda _, some: some[0].spec.flavor == ODD, Surroundings.demand_of)
    monkeypatch.setattr(Surroundings, "demand_of", odd)
    calls = [site.accept(2), site.accept(2, ODD), site.accept()]
    assert build.placer(site.ledger).place(calls) == calls
    assert [site.hosts_of(ids) for ids in calls] == [["a", "a"], [None, None], ["a"]]
    assert "planning it raised an error" in site.servers(calls[1])[1].fault.message
    assert site.quota_used().instances == 3


def test_an_error_that_any_batch_would_meet_fails_no_request(site, monkeypatch):
    site.add_hosts("a")
    ids = site.accept()
    monkeypatch.setattr(Surroundings, "__init__", raising(KeyError()))
    with pytest.raises(KeyError):
        build.placer(site.ledger).place([ids])
    assert site.servers(ids)[0].fault is None


def test_a_lease_that_fails_its_planning_is_refused_alone(site, monkeypatch):
    site.add_hosts("a", vcpus=2)
    office = Office(site)
    monkeypatch.setattr(victims, "choose", raising(MemoryError()))
    three = [office.accept(), office.accept(1000, 60, size=ODD), office.accept()]
    office.serve()
    assert [office.get(each).state for each in three] == ["running", "refused", "running"]
    assert "planning it raised an error" in office.get(three[1]).fault.message


def test_a_lease_that_fails_its_commit_is_refused_alone(site, monkeypatch):
    site.add_hosts("a", vcpus=16, memory_mb=16_384)
    office = Office(site)
    three = [office.accept(), office.accept(size=ODD), office.accept()]
    odd = raising(KeyError(), lambda entries, *_: three[1].id in entries.starts, Entries.store)
    monkeypatch.setattr(Entries, "store", odd)
    office.serve()
    assert [office.get(each).state for each in three] == ["running", "refused", "running"]


def test_an_outage_is_no_leases_fault(site, monkeypatch):
    site.add_hosts("a", vcpus=2)
    office = Office(site)
    lease = office.accept(1000, 60, size=ODD)
    monkeypatch.setattr(victims, "choose", raising(Unavailable("The database is away.")))
    for _ in range(2):
        with pytest.raises(Unavailable):
            office.serve()
    assert office.get(lease).state is LeaseState.PENDING
