"""Group policies hold when members are created together."""

import pytest

from tests.support.sizes import shape
from tests.support.user import per_host, statuses


@pytest.mark.hosts(a="64c/256G", b="4c/4G")
@pytest.mark.parametrize(("rules", "each"), [({}, 1), ({"max_server_per_host": 2}, 2)])
def test_members_of_one_batch_see_each_other(cloud, rules, each):
    """https://bugs.launchpad.net/bugs/1781710"""
    group = cloud.member.group("anti-affinity", **rules)
    cloud.member.create(group=group, min_count=2 * each, max_count=2 * each)
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 2 * each}
    assert per_host(servers) == {cloud.host("a"): each, cloud.host("b"): each}
    assert cloud.rescheduled([server.id for server in servers]) == []


@pytest.mark.hosts(rack=shape("16c/32G", count=20))
@pytest.mark.options(filter_scheduler={"host_subset_size": 5})
def test_a_subset_of_hosts_never_hides_the_groups_host(cloud):
    """https://bugs.launchpad.net/bugs/1827628"""
    group, last = cloud.member.group("affinity"), list(cloud.fleet())[-1]
    with cloud.only(last):
        assert cloud.member.boot(group=group).host == last
    members = cloud.member.race(5, group=group)
    servers = cloud.all_settled()
    assert (statuses(servers), per_host(servers)) == ({"ACTIVE": 6}, {last: 6})
    assert cloud.rescheduled(members) == []


@pytest.mark.hosts(pair=shape("64c/128G", count=2))
def test_soft_affinity_forgets_earlier_groups(cloud):
    """https://bugs.launchpad.net/bugs/1870096"""
    for size, count in ("1c/1G", 10), ("16c/32G", 2):
        group = cloud.member.group("soft-affinity")
        members = [cloud.member.boot(size, group) for _ in range(count)]
        assert statuses(members) == {"ACTIVE": count}
        assert len(per_host(members)) == 1
