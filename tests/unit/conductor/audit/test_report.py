from pathlib import Path

import pytest

from conductor.audit.report import Checked, audit
from conductor.audit.violations import INVARIANT_OF
from hostler.conf import defaults
from hostler.ledger import schema
from hostler.model.servers import State, Task
from tests.support.manual import add_group
from tests.unit.conductor.audit.rows import (
    TIMEOUT,
    add_leftover,
    add_server,
    audit_codes,
    change_host,
    cloud_for_audits,
    execute,
    find_violations,
)


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_audits(make_cloud)


def test_every_stage_of_a_healthy_life_is_clean(make_cloud, any_ledger):
    cloud = cloud_for_audits(make_cloud, any_ledger)
    add_server(cloud, State.BUILDING, Task.SCHEDULING, host=None)
    add_server(cloud, State.BUILDING, Task.SPAWNING, guest=None)
    add_server(cloud, State.BUILDING, Task.DELETING, guest=None)
    add_server(cloud, State.ACTIVE)
    add_server(cloud, State.ACTIVE, Task.DELETING, guest=None)
    add_server(cloud, State.STOPPED, Task.STARTING, host="b")
    add_server(cloud, State.ERROR, host=None)
    add_server(cloud, State.ERROR, Task.ABANDONING, host="b", guest=None)
    add_server(cloud, State.ERROR, host="b")
    add_server(cloud, State.DELETED, host=None)
    add_leftover(cloud, add_server(cloud, State.DELETED, host=None, guest="c"), "c")
    report = audit(any_ledger, defaults(), TIMEOUT)
    assert report.violations == []
    assert report.checked == Checked(hosts=3, servers=9, claims=7, guests=4, groups=0)


@pytest.mark.parametrize(
    ("column", "held", "words"),
    [
        ("capacity_cpu_milli", 4000, "4 vCPUs, and its capacity is 3.999."),
        ("capacity_memory_mb", 2048, "2048 MiB of memory, and its capacity is 2047."),
        ("capacity_disk_mb", 6154, "6154 MiB of disk, and its capacity is 6153."),
    ],
)
def test_claims_may_fill_a_host_and_no_more(cloud, column, held, words):
    ids = [add_server(cloud), add_server(cloud)]
    change_host(cloud, "a", **{column: held})
    assert audit_codes(cloud) == ["host-capacity-wrong"]
    change_host(cloud, "a", **{column: held - 1})
    _, found = find_violations(cloud)
    assert (found.code, found.servers, found.hosts) == ("host-overcommitted", ids, ["a"])
    assert found.message.endswith(words)


@pytest.mark.parametrize("column", ["used_cpu_milli", "used_memory_mb", "used_disk_mb", "claims"])
@pytest.mark.parametrize("host", ["a", "b"])
def test_a_wrong_total(cloud, host, column):
    add_server(cloud)
    change_host(cloud, host, **{column: 7})
    assert [(each.code, each.hosts) for each in find_violations(cloud)] == [
        ("host-usage-wrong", [host])
    ]


def test_a_claim_smaller_than_its_flavor(cloud):
    add_server(cloud)
    execute(cloud, schema.claims.update().values(memory_mb=1000))
    change_host(cloud, "a", used_memory_mb=1000)
    assert audit_codes(cloud) == ["claim-differs-from-flavor"]


def test_rows_that_refer_to_nothing(cloud):
    add_server(cloud)
    execute(cloud, schema.hosts.delete())
    assert audit_codes(cloud) == ["claim-on-unknown-host"]
    execute(cloud, schema.servers.delete())
    assert audit_codes(cloud) == [
        "claim-leaked",
        "claim-on-unknown-host",
        "guest-unknown",
        "quota-usage-wrong",
    ]


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({"state": State.ERROR, "guest": None}, ["claim-leaked"]),
        ({"state": State.ERROR, "guest": "b"}, ["claim-leaked", "guest-without-claim"]),
        ({"state": State.DELETED, "host": None, "claim": "a"}, ["claim-leaked"]),
        ({"state": State.DELETED, "host": None, "guest": "a"}, ["guest-without-claim"]),
        ({"state": State.DELETED, "host": None, "holds_quota": True}, ["quota-leaked"]),
        ({"state": State.ERROR, "host": None, "holds_quota": True}, ["quota-leaked"]),
        ({"state": State.ERROR, "claim": None, "guest": None}, ["server-host-wrong"]),
        ({"claim": "ab"}, ["server-host-wrong"]),
        ({"claim": None}, ["claim-missing", "guest-without-claim"]),
        ({"state": State.BUILDING, "task": Task.SPAWNING, "host": None}, ["claim-missing"]),
        ({"state": State.BUILDING, "host": None}, ["build-stranded"]),
        ({"guest": "ab"}, ["guest-duplicated", "guest-without-claim"]),
        ({"guest": "b"}, ["guest-missing", "guest-without-claim"]),
        ({"state": State.STOPPED, "guest": None}, ["guest-missing"]),
    ],
)
def test_a_server_at_odds_with_its_rows(cloud, fields, codes):
    server_id = add_server(cloud, **fields)
    assert audit_codes(cloud) == codes
    for found in find_violations(cloud):
        assert found.servers == [server_id]
        assert server_id in found.message


@pytest.mark.parametrize("resource", ["instances", "cores", "ram"])
def test_a_wrong_quota_total(cloud, resource):
    add_server(cloud)
    execute(cloud, schema.quota_usage.update().filter_by(resource=resource).values(amount=9))
    assert [(each.code, each.project) for each in find_violations(cloud)] == [
        ("quota-usage-wrong", "project")
    ]


def test_servers_that_were_charged_to_another_user(cloud):
    add_server(cloud)
    execute(cloud, schema.quota_usage.update().values(user_id="another"))
    assert audit_codes(cloud) == ["quota-usage-wrong"] * 2


def test_servers_that_were_never_charged(cloud):
    add_server(cloud)
    execute(cloud, schema.quota_usage.delete())
    assert audit_codes(cloud) == ["quota-usage-wrong"]


@pytest.mark.parametrize("down", [{"heard": False}, {"forced_down": True}])
def test_a_task_is_overdue_unless_its_host_is_down(cloud, down):
    add_server(cloud, task=Task.STOPPING, task_started_at=0.0)
    late = add_server(cloud, task=Task.STOPPING, task_started_at=-5.0)
    unplaced = add_server(cloud, State.BUILDING, Task.SCHEDULING, host=None, task_started_at=-5.0)
    found = find_violations(cloud)
    assert [(each.code, *each.servers) for each in found] == [
        ("task-overdue", late),
        ("task-overdue", unplaced),
    ]
    assert "stopping for 605 s" in found[0].message
    change_host(cloud, "a", **down)
    assert [each.servers for each in find_violations(cloud)] == [[unplaced]]


@pytest.mark.parametrize(("limit", "allowed"), [(None, 1), (2, 2)])
def test_anti_affinity_counts_up_to_its_limit(cloud, limit, allowed):
    group = add_group(cloud, "anti-affinity", max_server_per_host=limit)
    ids = [add_server(cloud, group_id=group) for _ in range(allowed)]
    add_server(cloud, group_id=group, host="b")
    add_server(cloud, group_id=add_group(cloud, "anti-affinity"))
    assert audit_codes(cloud) == []
    ids.append(add_server(cloud, group_id=group))
    (found,) = find_violations(cloud)
    assert (found.code, found.group) == ("anti-affinity-broken", group)
    assert (found.servers, found.hosts) == (ids, ["a"])
    assert f"claims and guests number {allowed + 1} on a" in found.message


@pytest.mark.parametrize(("policy", "wrong_host"), [("affinity", "b"), ("anti-affinity", "a")])
class TestHardPolicies:
    def test_over_claims_alone(self, cloud, policy, wrong_host):
        group = add_group(cloud, policy)
        add_server(cloud, group_id=group)
        add_server(cloud, State.BUILDING, Task.SPAWNING, wrong_host, guest=None, group_id=group)
        assert audit_codes(cloud) == [f"{policy}-broken"]

    def test_over_guests_alone(self, cloud, policy, wrong_host):
        group = add_group(cloud, policy)
        add_server(cloud, group_id=group)
        stray = add_server(cloud, State.ERROR, host=None, guest=wrong_host, group_id=group)
        assert audit_codes(cloud) == [f"{policy}-broken", "guest-without-claim"]
        add_leftover(cloud, stray, wrong_host)
        assert audit_codes(cloud) == []

    def test_a_soft_policy_cannot_be_broken(self, cloud, policy, wrong_host):
        group = add_group(cloud, f"soft-{policy}")
        add_server(cloud, group_id=group)
        add_server(cloud, group_id=group, host=wrong_host)
        assert audit_codes(cloud) == []


def test_the_docs_list_every_code():
    page = (Path(__file__).parents[4] / "docs/reference/commands.md").read_text()
    rows = [f"| `{code}` | `{invariant}` |" for code, invariant in INVARIANT_OF.items()]
    assert [row for row in rows if row not in page] == []
