import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import Operation, Power, PowerReport, ResultStatus
from hostler.model.server_groups import Peer, violates
from tests.support.conductors import MEMBER


def passes(bench, server):
    check = bench.endpoint.check_group(server.host, server.id, server.generation)
    return not violates(check.group, server.host, check.peers, check.domains)


@pytest.mark.parametrize(("policy", "hosts"), [("anti-affinity", "aa"), ("affinity", "ab")])
def test_of_two_racers_exactly_the_later_loses_however_often_they_ask(bench, policy, hosts):
    group = bench.group(policy)
    late, early = (bench.place(host, group_id=group) for host in hosts)
    assert [passes(bench, server) for server in (early, late, early, late)] == [True, False] * 2


def test_a_loser_neither_turns_others_away_nor_lets_them_in(bench):
    group = bench.group("affinity")
    racers = [bench.place(host, group_id=group) for host in "abab"]
    assert [passes(bench, server) for server in racers] == [True, False, True, False]


def test_the_limit_per_host_is_honoured(bench):
    group = bench.group("anti-affinity", max_server_per_host=2)
    assert [passes(bench, bench.place("a", group_id=group)) for _ in range(3)] == [
        True,
        True,
        False,
    ]


def test_an_arrival_ends_with_its_claim(bench):
    group = bench.group("anti-affinity")
    first = bench.place("a", group_id=group)
    assert passes(bench, first)
    bench.finish(first, ResultStatus.FAILED, None)
    assert passes(bench, bench.place("a", group_id=group))


def test_a_member_counts_where_a_host_has_seen_it(bench):
    group = bench.group("affinity")
    moved = bench.place("a", group_id=group)
    assert passes(bench, moved)
    bench.finish(moved)
    bench.endpoint.report_power("b", PowerReport(moved.id, Power.RUNNING, 0))
    bench.endpoint.report_power("a", PowerReport(moved.id, None, 1))
    new = bench.place("a", group_id=group)
    assert bench.endpoint.check_group("a", new.id, 1).peers == (Peer(moved.id, "b"),)


def test_a_soft_group_needs_no_check_and_a_superseded_build_gets_none(bench):
    server = bench.place("a", group_id=bench.group("soft-affinity"))
    assert bench.endpoint.check_group("a", server.id, 1) is None
    bench.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    with pytest.raises(Conflict):
        bench.endpoint.check_group("a", server.id, 1)
