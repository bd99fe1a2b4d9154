"""Group policies over racks and zones."""

from collections import Counter

import pytest

from tests.support.sizes import shape
from tests.support.user import per_host, statuses

# The weights alone would fill the first racks, whose hosts are the largest.
TEN_RACKS = {f"r{n}": shape(f"{88 - 8 * n}c/64G", count=3, rack=f"r{n}") for n in range(10)}


def _per_domain(servers):
    """A host is named ZONE-LABEL-NUMBER, and here its label is that of its rack or zone."""
    return Counter(server.host.split("-")[1] for server in servers if server.host)


@pytest.mark.hosts(**TEN_RACKS)
def test_twelve_parallel_creates_take_ten_racks_and_two_are_told_why_not(cloud):
    members = cloud.member.race(12, group=cloud.member.group("anti-affinity", scope="rack"))
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 10, "ERROR": 2}
    assert _per_domain(servers) == dict.fromkeys(TEN_RACKS, 1)
    assert cloud.rescheduled(members) == []
    for refused in (server for server in servers if server.status == "ERROR"):
        assert "anti-affinity group, which allows 1 per rack" in refused.fault
        refusal = cloud.explanation(refused.id)["refusal"]
        assert (refusal["code"], refusal["outlook"]) == ("anti-affinity", "not-now")
        assert refusal["removed"][-1] == {"rule": "anti_affinity", "hosts": 30}


@pytest.mark.backends("mariadb-redis")
@pytest.mark.hosts(small=shape("2c/4G", count=2, rack="r1"), large=shape("64c/256G", rack="r2"))
@pytest.mark.parametrize(("policy", "fifth"), [("affinity", "ERROR"), ("soft-affinity", "ACTIVE")])
def test_affine_members_fill_their_rack(cloud, policy, fifth):
    group = cloud.member.group(policy, scope="rack")
    with cloud.only(cloud.host("small")):
        cloud.member.boot(group=group)
    members = cloud.member.race(3, group=group)
    assert per_host(cloud.all_settled()) == {cloud.host("small", n): 2 for n in (1, 2)}
    assert cloud.rescheduled(members) == []
    assert cloud.member.boot(group=group).status == fifth


@pytest.mark.backends("postgresql-rabbitmq")
@pytest.mark.hosts(
    r1=shape("64c/256G", count=6, rack="r1"),
    r2=shape("4c/8G", rack="r2"),
    r3=shape("4c/8G", rack="r3"),
)
def test_soft_anti_affinity_evens_out_racks(cloud):
    cloud.member.race(6, group=cloud.member.group("soft-anti-affinity", scope="rack"))
    assert _per_domain(cloud.all_settled()) == {"r1": 2, "r2": 2, "r3": 2}


@pytest.mark.backends("mariadb-redis")
@pytest.mark.hosts(
    east=shape("64c/256G", count=4, availability_zone="scope-east", traits="CUSTOM_SCOPED"),
    west=shape("8c/16G", availability_zone="scope-west", traits="CUSTOM_SCOPED"),
)
def test_each_policy_holds_over_zones(cloud):
    # No zone can be asked for, so a trait keeps these servers to this test's hosts.
    flavor = cloud.flavor("1c/1G", {"trait:CUSTOM_SCOPED": "required"})
    for policy, zones, hosts_used in (
        ("anti-affinity", {"east": 1, "west": 1}, 2),
        ("soft-anti-affinity", {"east": 2, "west": 2}, 3),
        ("affinity", {"east": 4}, 4),
        ("soft-affinity", {"east": 4}, 4),
    ):
        group = cloud.member.group(policy, scope="zone")
        members = cloud.member.race(4, group=group, flavorRef=flavor, availability_zone=None)
        servers = [cloud.settled(member) for member in members]
        assert (_per_domain(servers), len(per_host(servers))) == (zones, hosts_used), policy
        assert all("1 per zone" in server.fault for server in servers if not server.host)
        assert cloud.rescheduled(members) == []
