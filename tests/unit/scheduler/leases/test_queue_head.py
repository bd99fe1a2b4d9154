"""What a head with no start in sight keeps from the leases behind it."""

from hostler.ledger import server_groups
from hostler.model.leases import LeaseState
from tests.support import values
from tests.unit.scheduler.leases.steps import get_lease, servers_of, submit_lease
from tests.unit.scheduler.steps import add_hosts, boot_servers

WHOLE_HOST = values.flavor(vcpus=4)


def test_it_holds_back_only_the_emptiest_hosts_that_it_needs(cloud):
    add_hosts(cloud, "a", "b", "c", vcpus=4)
    assert [server.host for server in boot_servers(cloud, cloud.placer, 4)] == [*"abca"]
    head = submit_lease(cloud, "queue", size=WHOLE_HOST)
    small = [submit_lease(cloud, "queue", 10) for _ in range(6)]
    assert sorted(servers_of(cloud, each)[0].host for each in small[:5]) == [*"aaccc"]
    assert [get_lease(cloud, each).state for each in (head, small[5])] == [LeaseState.QUEUED] * 2


def test_it_holds_back_a_host_for_each_member_of_an_anti_affinity_group(cloud):
    add_hosts(cloud, "a", "b", "c", vcpus=4)
    boot_servers(cloud, cloud.placer, 9)
    group = values.group("anti-affinity")
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    submit_lease(cloud, "queue", count=2, size=values.flavor(vcpus=2), group_id=group.id)
    small = [submit_lease(cloud, "queue", 10) for _ in range(2)]
    assert [servers_of(cloud, each)[0].host for each in small] == ["c", None]
