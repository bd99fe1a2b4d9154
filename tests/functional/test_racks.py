"""Group policies over racks and zones."""

import pytest

from tests.support.sizes import shape


@pytest.mark.databases("pg")
@pytest.mark.hosts(
    a=shape("64c/256G", rack="r1"),
    b=shape("32c/128G", rack="r1"),
    c=shape("8c/16G", rack="r2"),
    d=shape("2c/4G", rack="r3"),
)
def test_the_late_check_sees_a_guest_on_another_host_of_the_rack(cloud):
    group = cloud.member.group("anti-affinity", scope="rack")
    with cloud.only(cloud.host("c")):
        first = cloud.member.boot(group=group)
    neighbour = cloud.hypervisor(cloud.host("b"))
    neighbour.plant(first.id)
    cloud.await_violations("guest-duplicated", "guest-without-claim")

    second = cloud.member.boot(group=group)
    (declined,) = [each for each in cloud.events(second.id) if each["result"] == "Error"]
    assert declined["host"] == cloud.host("a")
    assert "Anti-affinity instance group policy was violated." in declined["details"]
    assert (second.status, second.host) == ("ACTIVE", cloud.host("d"))
    assert cloud.explanation(second.id)["ranking"][0]["host"] == second.host
    neighbour.remove(first.id)
    cloud.await_violations()


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(racked=shape("2c/4G", rack="r1"), loose="64c/256G")
def test_a_hard_policy_about_racks_passes_over_a_host_in_none(cloud):
    group = cloud.member.group("anti-affinity", scope="rack")
    assert cloud.member.boot(group=group).host == cloud.host("racked")
    (need,) = cloud.unmet(cloud.member.boot(group=group).id)[cloud.host("loose")]
    assert (need["code"], need["outlook"]) == ("no-rack", "never")
