import itertools

import numpy as np
import pytest

from hostler.ledger import change_log, claims, hosts, purge, schema, server_groups
from hostler.ledger.servers import events
from hostler.model.errors import Unavailable
from hostler.model.needs import Hints
from hostler.model.quotas import Usage
from hostler.model.servers import State, Task
from scheduler.filters.health import DisabledFilter
from scheduler.placement import rounds
from scheduler.placement.planner import Planner
from scheduler.rules import Weigher
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.steps import (
    accept_servers,
    add_hosts,
    boot_servers,
    claims_by_host,
    get_servers,
    hosts_of,
    quota_used,
)


@pytest.fixture
def placer(ledger):
    return build.placer(ledger)


@pytest.fixture
def full_reads(monkeypatch):
    """Grows by one whenever a view is built from all of the ledger's hosts."""
    reads, get_all = [], hosts.get_all
    monkeypatch.setattr(hosts, "get_all", lambda db: reads.append(db) or get_all(db))
    return reads


def add_group(ledger, policy):
    group = values.group(policy)
    ledger.write(lambda tx: server_groups.add(tx, group))
    return group.id


def test_a_refused_create_holds_nothing(cloud, placer):
    add_hosts(cloud, "a", vcpus=1)
    refused = boot_servers(cloud, placer, 3)
    assert {(s.state, s.task, s.host) for s in refused} == {(State.ERROR, None, None)}
    assert "There is room for 1 of 3 servers (3 required)." in refused[0].fault.message
    assert claims_by_host(cloud) == {"a": 0}
    assert quota_used(cloud) == Usage()
    assert boot_servers(cloud, placer)[0].host == "a"


def test_a_refused_create_leaves_its_room_and_its_group_to_the_same_batch(cloud, ledger, placer):
    add_hosts(cloud, "a", vcpus=1)
    group_id = add_group(ledger, "anti-affinity")
    three, one = (
        accept_servers(cloud, 3, group_id=group_id),
        accept_servers(cloud, group_id=group_id),
    )
    assert placer.place([three, one]) == [three, one]
    assert hosts_of(cloud, three + one) == [None, None, None, "a"]


def test_equal_neighbours_share_a_refusal_and_others_get_their_own(cloud, ledger, monkeypatch):
    decided, decide = [], Planner.decide
    monkeypatch.setattr(Planner, "decide", lambda *a: decided.append(a[1]) or decide(*a))
    add_hosts(cloud, "a", vcpus=1)
    sizes = [2, 2, 3]
    calls = [accept_servers(cloud, size=values.flavor(vcpus=vcpus)) for vcpus in sizes]
    assert build.placer(ledger, timer=lambda: 0).place(calls) == calls
    assert [req_spec.spec.flavor.vcpus for req_spec in decided] == [2, 3]
    for vcpus, call in zip(sizes, calls, strict=True):
        assert f"It needs {vcpus} vCPUs" in get_servers(cloud, call)[0].fault.message
    assert quota_used(cloud) == Usage()


def test_only_servers_past_min_count_are_refused(cloud, placer):
    add_hosts(cloud, "a", vcpus=2)
    booted = boot_servers(cloud, placer, 3, min_count=2)
    assert [server.task for server in booted] == [Task.SPAWNING, Task.SPAWNING, None]
    assert "There is room for 2 of 3 servers. " in booted[2].fault.message
    assert quota_used(cloud) == Usage().plus(values.flavor(), 2)


def test_a_create_that_partly_fits_keeps_its_turn(cloud, placer):
    add_hosts(cloud, "a", vcpus=2)
    older, newer = accept_servers(cloud, 3, min_count=2), accept_servers(cloud)
    assert placer.place([older, newer]) == [older, []]
    assert placer.place([newer]) == [newer]
    assert hosts_of(cloud, older + newer) == ["a", "a", None, None]


@pytest.mark.parametrize(("hint", "expected"), [("same_host", "a"), ("different_host", "b")])
def test_a_hinted_server_that_still_waits_is_decided_first(cloud, placer, hint, expected):
    add_hosts(cloud, "a", vcpus=64, memory_mb=65536)
    add_hosts(cloud, "b")
    first = accept_servers(cloud)
    second = accept_servers(cloud, spec=build.spec(hints=Hints(**{hint: tuple(first)})))
    assert placer.place([second]) == [second]
    assert hosts_of(cloud, first + second) == ["a", expected]


def test_a_batch_that_cannot_commit_holds_nothing(cloud, placer, monkeypatch):
    def fail(tx):
        raise Unavailable("The database is away.")

    add_hosts(cloud, "a", vcpus=1)
    ids = accept_servers(cloud)
    with monkeypatch.context() as patch:
        patch.setattr(change_log, "append", fail)
        with pytest.raises(Unavailable):
            placer.place([ids])
    assert hosts_of(cloud, ids) == [None]
    placer.place([ids])
    assert hosts_of(cloud, ids) == ["a"]


def test_a_repeated_call_changes_nothing(cloud, ledger, placer):
    add_hosts(cloud, "a", vcpus=1)
    decided = boot_servers(cloud, placer, 2, min_count=1)
    ids = [server.id for server in decided]
    add_hosts(cloud, "b")  # room that comes later revives no refusal
    for again in (placer, build.placer(ledger)):
        assert again.place([ids, ids]) == [ids, ids]
    assert get_servers(cloud, ids) == decided
    assert claims_by_host(cloud) == {"a": 1, "b": 0}
    assert quota_used(cloud) == Usage().plus(values.flavor(), 1)
    with ledger.read() as db:
        assert [event.failure for event in events.of_server(db, ids[1])] == [
            decided[1].fault.message
        ]


def test_asking_for_one_server_settles_its_whole_create(cloud, placer):
    add_hosts(cloud, "a")
    first, second, third = accept_servers(cloud, 3)
    assert placer.place([[second], [third]]) == [[second, first], [third]]
    assert hosts_of(cloud, [first, second, third]) == ["a"] * 3


def test_a_batch_that_runs_out_of_time_leaves_the_newest_waiting(cloud, ledger):
    add_hosts(cloud, "a")
    ticks = itertools.count(step=rounds.PLANNING_SECONDS)
    slow = build.placer(ledger, timer=lambda: next(ticks))
    older, newer = accept_servers(cloud, 2), accept_servers(cloud)
    assert slow.place([newer, older]) == [[], older]
    assert get_servers(cloud, newer)[0].task is Task.SCHEDULING
    assert slow.place([newer]) == [newer]


def test_two_placers_weigh_each_others_claims_by_the_change_log(cloud, ledger, full_reads):
    add_hosts(cloud, "a", "b", "c", vcpus=2)
    turns = itertools.cycle([build.placer(ledger), build.placer(ledger)])
    assert [boot_servers(cloud, next(turns))[0].host for _ in range(7)] == [*"abcabc", None]
    assert len(full_reads) == 2


@pytest.mark.parametrize(
    ("policy", "built_only", "expected"),
    [
        ("affinity", False, ["a", "a", "a"]),
        ("anti-affinity", False, ["a", "b", None]),
        ("affinity", True, ["a", "b", "a"]),
        ("anti-affinity", True, ["a", "b", "a"]),
    ],
)
def test_unbuilt_members_count_unless_switched_off(cloud, ledger, policy, built_only, expected):
    add_hosts(cloud, "a", "b")
    conf, group_id = build.conf(built_only), add_group(ledger, policy)
    first, second, third = (accept_servers(cloud, group_id=group_id) for _ in range(3))
    build.placer(ledger, conf).place([first, second])
    build.placer(ledger, conf).place([third])
    assert hosts_of(cloud, first + second + third) == expected


def test_a_release_makes_room_at_once(cloud, ledger, placer):
    add_hosts(cloud, "a", vcpus=1)
    [first] = boot_servers(cloud, placer)
    ledger.write(lambda tx: claims.release(tx, [(first.id, "a")]))
    assert boot_servers(cloud, placer)[0].host == "a"


def test_a_pruned_feed_rebuilds_the_view(cloud, ledger, placer, full_reads):
    add_hosts(cloud, "a", "b")
    placer.fleet_cache.follow()
    ledger.write(lambda tx: hosts.set_disabled(tx, "a", True))
    add_hosts(cloud, "c", vcpus=1)
    ledger.write(lambda tx: purge.changes_beyond(1).delete(tx, tx.now, range(tx.revision)))
    assert boot_servers(cloud, placer)[0].host == "b"
    assert len(full_reads) == 2


def test_a_host_that_has_left_leaves_the_view(cloud, ledger, placer):
    add_hosts(cloud, "a", "b")
    placer.fleet_cache.follow()
    with ledger.transaction() as tx:
        tx.execute(schema.hosts.delete().where(schema.hosts.c.name == "a"))
        tx.touch_hosts(["a"])
    assert boot_servers(cloud, placer)[0].host == "b"


def test_the_database_catches_a_wrong_view(cloud, ledger, placer, caplog):
    add_hosts(cloud, "a", "b", vcpus=2)
    placer.fleet_cache.follow()
    fill_unannounced = schema.hosts.update().filter_by(name="a").values(used_cpu_milli=2000)
    ledger.write(lambda tx: tx.execute(fill_unannounced))
    assert [server.host for server in boot_servers(cloud, placer, 2)] == ["b", "b"]
    assert claims_by_host(cloud) == {"a": 0, "b": 2}
    assert "was wrong; planning again" in caplog.text


class RaisesAtSecondMember(DisabledFilter):
    shape_only = False

    def passes(self, some, request):
        if request.has_members:
            raise KeyError("a-secret")
        return super().passes(some, request)


class NotANumberAtSecondMember(Weigher):
    def scores(self, some, request):
        return np.full(len(some), np.nan if request.has_members else 0.0)


@pytest.mark.parametrize(
    ("broken", "detail"),
    [
        ({"filters": {"broken": RaisesAtSecondMember(build.DEFAULTS)}}, "KeyError: 'a-secret'"),
        ({"weighers": {"broken": NotANumberAtSecondMember(build.DEFAULTS)}}, "not finite"),
    ],
    ids=["filter", "weigher"],
)
def test_a_broken_rule_fails_only_its_request(cloud, ledger, caplog, broken, detail):
    add_hosts(cloud, "a", vcpus=3)
    placer = build.placer(ledger, rule_set=build.rules(**broken))
    before = accept_servers(cloud)
    doomed = accept_servers(cloud, 2, min_count=1, group_id=add_group(ledger, "soft-affinity"))
    after = accept_servers(cloud, 2)
    placer.place([before, doomed, after])
    placer.place([after])
    assert hosts_of(cloud, before + doomed + after) == ["a", None, None, "a", "a"]
    fault = get_servers(cloud, doomed)[0].fault
    assert fault.message == (
        "No valid host was found. A placement rule failed; the scheduler's log has the error."
    )
    assert detail in fault.detail
    assert detail in caplog.text


@pytest.mark.parametrize(("subset_size", "expected"), [(1, "d"), (2, "cd"), (9, "bcd")])
def test_host_subset_size_draws_from_the_best_that_pass(cloud, ledger, subset_size, expected):
    for size, name in enumerate("abcde"):
        add_hosts(cloud, name, vcpus=1000 * size)
    ledger.write(lambda tx: hosts.set_disabled(tx, "e", True))
    conf = build.conf(
        host_subset_size=subset_size, ram_weight_multiplier=0, disk_weight_multiplier=0
    )
    booted = boot_servers(cloud, build.placer(ledger, conf), 15)
    assert {server.host for server in booted} == set(expected)
