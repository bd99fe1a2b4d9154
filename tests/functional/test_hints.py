"""Hints about the host, and a requested host."""

import pytest

from tests.support.sizes import shape
from tests.support.user import per_host, statuses


@pytest.mark.databases("maria")
@pytest.mark.hosts(rack=shape("16c/32G", count=20))
@pytest.mark.options(filter_scheduler={"host_subset_size": 5})
def test_a_subset_of_hosts_never_hides_the_hinted_host(cloud):
    """https://bugs.launchpad.net/bugs/1827628"""
    last = list(cloud.fleet())[-1]
    with cloud.only(last):
        first = cloud.member.boot()
    cloud.member.race(5, hints={"same_host": first.id})
    servers = cloud.all_settled()
    assert (statuses(servers), per_host(servers)) == ({"ACTIVE": 6}, {last: 6})


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="64c/256G", b=shape("4c/8G", traits="CUSTOM_SLOW"))
def test_a_requested_host_never_skips_a_hard_rule(cloud):
    host, group = cloud.host("b"), cloud.admin.group("anti-affinity")
    first = cloud.admin.boot(group=group, host=host)
    assert (first.status, first.host) == ("ACTIVE", host)

    def rules_against(**request):
        server = cloud.admin.boot(**({"host": host} | request))
        assert (server.status, server.host) == ("ERROR", None)
        return [need["rule"] for need in cloud.unmet(server.id)[host]]

    assert rules_against(group=group) == ["anti_affinity"]
    assert rules_against(size="4c/1G") == ["cpu"]
    assert rules_against(hints={"different_host": first.id}) == ["different_host"]
    quick = cloud.flavor("1c/1G", {"trait:CUSTOM_SLOW": "forbidden"})
    assert rules_against(flavorRef=quick) == ["traits"]
    forced = f"{cloud.zone}:{host}"  # in Nova, this form skips every filter
    assert rules_against(group=group, host=None, availability_zone=forced) == ["anti_affinity"]
    cloud.update_service(host, status="disabled")
    assert rules_against() == ["disabled"]
    assert cloud.claims() == {host: 1}
