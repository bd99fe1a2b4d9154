"""What a head with no start in sight keeps from the leases behind it."""

from hostler.ledger import server_groups
from hostler.model.leases import LeaseState
from tests.support import values

WHOLE_HOST = values.flavor(vcpus=4)


def test_it_holds_back_only_the_emptiest_hosts_that_it_needs(site, office):
    site.add_hosts("a", "b", "c", vcpus=4)
    assert [server.host for server in site.boot(office.placer, 4)] == [*"abca"]
    head = office.submit("queue", size=WHOLE_HOST)
    small = [office.submit("queue", 10) for _ in range(6)]
    assert sorted(office.servers(each)[0].host for each in small[:5]) == [*"aaccc"]
    assert [office.get(each).state for each in (head, small[5])] == [LeaseState.QUEUED] * 2


def test_it_holds_back_a_host_for_each_member_of_an_anti_affinity_group(site, office):
    site.add_hosts("a", "b", "c", vcpus=4)
    site.boot(office.placer, 9)
    group = values.group("anti-affinity")
    site.ledger.write(lambda tx: server_groups.add(tx, group))
    office.submit("queue", count=2, size=values.flavor(vcpus=2), group_id=group.id)
    small = [office.submit("queue", 10) for _ in range(2)]
    assert [office.servers(each)[0].host for each in small] == ["c", None]
