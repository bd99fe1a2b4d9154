from pathlib import Path

import pytest

from conductor.audit.report import Checked, audit
from conductor.audit.violations import INVARIANT_OF
from hostler.ledger import schema
from hostler.model.servers import State, Task
from tests.unit.conductor.audit.books import TIMEOUT, Books


@pytest.fixture
def books(ledger):
    return Books(ledger)


def test_every_stage_of_a_healthy_life_is_clean(any_ledger):
    books = Books(any_ledger)
    books.server(State.BUILDING, Task.SCHEDULING, host=None)
    books.server(State.BUILDING, Task.SPAWNING, guest=None)
    books.server(State.BUILDING, Task.DELETING, guest=None)
    books.server(State.ACTIVE)
    books.server(State.ACTIVE, Task.DELETING, guest=None)
    books.server(State.STOPPED, Task.STARTING, host="b")
    books.server(State.ERROR, host=None)
    books.server(State.ERROR, Task.ABANDONING, host="b", guest=None)
    books.server(State.ERROR, host="b")
    books.server(State.DELETED, host=None)
    books.leftover(books.server(State.DELETED, host=None, guest="c"), "c")
    report = audit(any_ledger, TIMEOUT, "nova")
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
def test_claims_may_fill_a_host_and_no_more(books, column, held, words):
    ids = [books.server(), books.server()]
    books.change_host("a", **{column: held})
    assert books.codes() == ["host-capacity-wrong"]
    books.change_host("a", **{column: held - 1})
    _, found = books.violations()
    assert (found.code, found.servers, found.hosts) == ("host-overcommitted", ids, ["a"])
    assert found.message.endswith(words)


@pytest.mark.parametrize("column", ["used_cpu_milli", "used_memory_mb", "used_disk_mb", "claims"])
@pytest.mark.parametrize("host", ["a", "b"])
def test_a_wrong_total(books, host, column):
    books.server()
    books.change_host(host, **{column: 7})
    assert [(each.code, each.hosts) for each in books.violations()] == [
        ("host-usage-wrong", [host])
    ]


def test_a_claim_smaller_than_its_flavor(books):
    books.server()
    books.run(schema.claims.update().values(memory_mb=1000))
    books.change_host("a", used_memory_mb=1000)
    assert books.codes() == ["claim-differs-from-flavor"]


def test_rows_that_refer_to_nothing(books):
    books.server()
    books.run(schema.hosts.delete())
    assert books.codes() == ["claim-on-unknown-host"]
    books.run(schema.servers.delete())
    assert books.codes() == [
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
def test_a_server_at_odds_with_its_rows(books, fields, codes):
    server_id = books.server(**fields)
    assert books.codes() == codes
    for found in books.violations():
        assert found.servers == [server_id]
        assert server_id in found.message


@pytest.mark.parametrize("resource", ["instances", "cores", "ram"])
def test_a_wrong_quota_total(books, resource):
    books.server()
    books.run(schema.quota_usage.update().filter_by(resource=resource).values(amount=9))
    assert [(each.code, each.project) for each in books.violations()] == [
        ("quota-usage-wrong", "project")
    ]


def test_servers_that_were_charged_to_another_user(books):
    books.server()
    books.run(schema.quota_usage.update().values(user_id="another"))
    assert books.codes() == ["quota-usage-wrong"] * 2


def test_servers_that_were_never_charged(books):
    books.server()
    books.run(schema.quota_usage.delete())
    assert books.codes() == ["quota-usage-wrong"]


@pytest.mark.parametrize("down", [{"heard": False}, {"forced_down": True}])
def test_a_task_is_overdue_unless_its_host_is_down(books, down):
    books.server(task=Task.STOPPING, task_started_at=0.0)
    late = books.server(task=Task.STOPPING, task_started_at=-5.0)
    unplaced = books.server(State.BUILDING, Task.SCHEDULING, host=None, task_started_at=-5.0)
    found = books.violations()
    assert [(each.code, *each.servers) for each in found] == [
        ("task-overdue", late),
        ("task-overdue", unplaced),
    ]
    assert "stopping for 605 s" in found[0].message
    books.change_host("a", **down)
    assert [each.servers for each in books.violations()] == [[unplaced]]


@pytest.mark.parametrize(("limit", "allowed"), [(None, 1), (2, 2)])
def test_anti_affinity_counts_up_to_its_limit(books, limit, allowed):
    group = books.group("anti-affinity", max_server_per_host=limit)
    ids = [books.server(group_id=group) for _ in range(allowed)]
    books.server(group_id=group, host="b")
    books.server(group_id=books.group("anti-affinity"))
    assert books.codes() == []
    ids.append(books.server(group_id=group))
    (found,) = books.violations()
    assert (found.code, found.group) == ("anti-affinity-broken", group)
    assert (found.servers, found.hosts) == (ids, ["a"])
    assert f"claims and guests number {allowed + 1} on a" in found.message


@pytest.mark.parametrize(("policy", "wrong_host"), [("affinity", "b"), ("anti-affinity", "a")])
class TestHardPolicies:
    def test_over_claims_alone(self, books, policy, wrong_host):
        group = books.group(policy)
        books.server(group_id=group)
        books.server(State.BUILDING, Task.SPAWNING, wrong_host, guest=None, group_id=group)
        assert books.codes() == [f"{policy}-broken"]

    def test_over_guests_alone(self, books, policy, wrong_host):
        group = books.group(policy)
        books.server(group_id=group)
        stray = books.server(State.ERROR, host=None, guest=wrong_host, group_id=group)
        assert books.codes() == [f"{policy}-broken", "guest-without-claim"]
        books.leftover(stray, wrong_host)
        assert books.codes() == []

    def test_a_soft_policy_cannot_be_broken(self, books, policy, wrong_host):
        group = books.group(f"soft-{policy}")
        books.server(group_id=group)
        books.server(group_id=group, host=wrong_host)
        assert books.codes() == []


def test_the_docs_list_every_code():
    page = (Path(__file__).parents[4] / "docs/commands.md").read_text()
    rows = [f"| `{code}` | `{invariant}` |" for code, invariant in INVARIANT_OF.items()]
    assert [row for row in rows if row not in page] == []
