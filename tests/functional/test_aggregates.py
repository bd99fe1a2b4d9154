"""Editing aggregates under servers that are running, or on their way."""

import pytest

from hostler.cli.client import Refused
from tests.support.aggregate import Aggregate
from tests.support.sizes import shape
from tests.support.waiting import until

ZONELESS = shape("8c/16G", availability_zone=None)


def refusal_of(edit, *arguments, **keywords):
    with pytest.raises(Refused) as caught:
        edit(*arguments, **keywords)
    return caught.value


def zones(cloud):
    return {name: host["availability_zone"] for name, host in cloud.fleet().items()}


@pytest.mark.hosts(a=ZONELESS, b=ZONELESS)
def test_a_host_changes_zone_only_when_it_is_empty(cloud):
    """Nova bug 1907775."""
    a, b = cloud.host("a"), cloud.host("b")
    aggregate = Aggregate(cloud, availability_zone=cloud.zone)
    aggregate.add(a)
    running = cloud.member.boot()
    assert (running.status, running.host) == ("ACTIVE", a)
    assert running.body["OS-EXT-AZ:availability_zone"] == cloud.zone
    cloud.hypervisor(b).hold_builds()
    building = cloud.admin.create(host=b, availability_zone=None)
    until(cloud.hypervisor(b).held, "the build to reach its host")

    before = aggregate.show()
    assert refusal_of(aggregate.remove, a).status == 409
    assert refusal_of(aggregate.add, b).status == 409
    assert refusal_of(aggregate.set, availability_zone="elsewhere").status == 400
    assert (aggregate.show(), zones(cloud)) == (before, {a: cloud.zone, b: "nova"})

    cloud.release_builds()
    cloud.member.remove(running.id)
    cloud.admin.remove(building)
    aggregate.remove(a)
    aggregate.add(b)
    assert zones(cloud) == {a: "nova", b: cloud.zone}
    assert cloud.member.boot().host == b


@pytest.mark.hosts(a=shape("4c/8G", cpu_allocation_ratio=4))
def test_claims_and_reports_follow_an_aggregates_ratio(cloud):
    """Nova bug 1804125."""
    a = cloud.host("a")
    aggregate = Aggregate(cloud, cpu_allocation_ratio="1.0")
    aggregate.add(a)
    assert cloud.fleet()[a]["capacity"]["vcpus"] == 4
    booted = [cloud.member.boot("1c/512M").status for _ in range(5)]
    assert booted == ["ACTIVE"] * 4 + ["ERROR"]

    refusal = refusal_of(aggregate.set, cpu_allocation_ratio="0.5")
    assert refusal.status == 409
    assert "claims for 4 vCPUs, and its capacity would fall from 4 to 2" in str(refusal)
    aggregate.remove(a)
    assert cloud.fleet()[a]["capacity"]["vcpus"] == 16
    assert cloud.member.boot("1c/512M").status == "ACTIVE"


@pytest.mark.hosts(large=shape("4c/8G", cpu_allocation_ratio=4), small="8c/8G")
def test_weights_follow_an_aggregates_ratio(cloud):
    Aggregate(cloud, cpu_allocation_ratio="1.0").add(cloud.host("large"))
    assert cloud.member.boot().host == cloud.host("small")
