import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import Operation, Power, PowerReport
from hostler.model.server_groups import Peer, violates
from hostler.model.tasks import ResultStatus
from tests.support.manual import MEMBER, add_group, finish_task, place_server


def passes(cloud, server):
    check = cloud.endpoint.check_group(server.host, server.id, server.generation)
    return not violates(check.group, server.host, check.peers, check.domains)


@pytest.mark.parametrize(("policy", "hosts"), [("anti-affinity", "aa"), ("affinity", "ab")])
def test_of_two_racers_exactly_the_later_loses_however_often_they_ask(cloud, policy, hosts):
    group = add_group(cloud, policy)
    late, early = (place_server(cloud, host, group_id=group) for host in hosts)
    assert [passes(cloud, server) for server in (early, late, early, late)] == [True, False] * 2


def test_a_loser_neither_turns_others_away_nor_lets_them_in(cloud):
    group = add_group(cloud, "affinity")
    racers = [place_server(cloud, host, group_id=group) for host in "abab"]
    assert [passes(cloud, server) for server in racers] == [True, False, True, False]


def test_the_limit_per_host_is_honoured(cloud):
    group = add_group(cloud, "anti-affinity", max_server_per_host=2)
    assert [passes(cloud, place_server(cloud, "a", group_id=group)) for _ in range(3)] == [
        True,
        True,
        False,
    ]


def test_an_arrival_ends_with_its_claim(cloud):
    group = add_group(cloud, "anti-affinity")
    first = place_server(cloud, "a", group_id=group)
    assert passes(cloud, first)
    finish_task(cloud, first, ResultStatus.FAILED, None)
    assert passes(cloud, place_server(cloud, "a", group_id=group))


def test_a_member_counts_where_a_host_has_seen_it(cloud):
    group = add_group(cloud, "affinity")
    moved = place_server(cloud, "a", group_id=group)
    assert passes(cloud, moved)
    finish_task(cloud, moved)
    cloud.endpoint.report_power("b", PowerReport(moved.id, Power.RUNNING, 0))
    cloud.endpoint.report_power("a", PowerReport(moved.id, None, 1))
    new = place_server(cloud, "a", group_id=group)
    assert cloud.endpoint.check_group("a", new.id, 1).peers == (Peer(moved.id, "b"),)


def test_a_soft_group_needs_no_check_and_a_superseded_build_gets_none(cloud):
    server = place_server(cloud, "a", group_id=add_group(cloud, "soft-affinity"))
    assert cloud.endpoint.check_group("a", server.id, 1) is None
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    with pytest.raises(Conflict):
        cloud.endpoint.check_group("a", server.id, 1)
