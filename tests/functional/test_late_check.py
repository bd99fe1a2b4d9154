"""Races and drift, under each setting of the two [workarounds] options."""

import pytest
import sqlalchemy as sa

from hostler.ledger import schema
from tests.support.user import per_host, statuses
from tests.support.waiting import until

NO_UPCALL, NO_CLAIMS = "disable_group_policy_check_upcall", "disable_group_policy_claims"


def _cell(name, *disabled, marks=()):
    options = pytest.mark.options(workarounds=dict.fromkeys(disabled, True))
    return pytest.param(set(disabled), id=name, marks=[options, *marks])


DEFAULTS = _cell("defaults")
CLAIMS_ONLY = _cell("claims-only", NO_UPCALL, marks=[pytest.mark.usually_on("mariadb-redis")])
UPCALL_ONLY = _cell("upcall-only", NO_CLAIMS, marks=[pytest.mark.usually_on("postgresql-rabbitmq")])
NEITHER = _cell("neither", NO_UPCALL, NO_CLAIMS, marks=[pytest.mark.usually_on("sqlite-redis")])

# On each fleet, the resource weights alone would break the policy.
either_policy = pytest.mark.parametrize(
    "policy",
    [
        pytest.param("affinity", marks=pytest.mark.hosts(a="8c/16G", b="8c/16G")),
        pytest.param("anti-affinity", marks=pytest.mark.hosts(a="64c/256G", b="4c/8G", c="2c/4G")),
    ],
)


def _race(cloud, policy):
    """Two members, of which neither is built until both have a host."""
    hypervisors = [cloud.hypervisor(host) for host in cloud.fleet()]
    for hypervisor in hypervisors:
        hypervisor.hold_builds()
    group = cloud.member.group(policy)
    members = cloud.member.race(2, group=group)
    until(lambda: sum(len(each.held()) for each in hypervisors) == 2, "both builds to begin")
    cloud.release_builds()
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 2}
    return group, members, len(per_host(servers)) == (1 if policy == "affinity" else 2)


def _drift(cloud, policy):
    """A member's guest goes from B to A behind the ledger's back, and then a second is created.

    The ledger sends an affine one to B, and the weights send an anti-affine one to A.
    """
    group = cloud.member.group(policy)
    with cloud.only(cloud.host("b")):
        first = cloud.member.boot(group=group)
    cloud.hypervisor(cloud.host("b")).move(first.id, cloud.hypervisor(cloud.host("a")))
    cloud.await_violations("guest-missing", "guest-without-claim")
    wrong_host = cloud.host("b" if policy == "affinity" else "a")
    return group, first, cloud.member.boot(group=group), wrong_host


def _mend_drift(cloud, first, second):
    cloud.member.remove(second.id)
    cloud.hypervisor(cloud.host("a")).move(first.id, cloud.hypervisor(cloud.host("b")))
    cloud.await_violations()


def _assert_turned_away(cloud, server_id, policy):
    """Returns the host that did it."""
    message = (
        f"Build of instance {server_id} was re-scheduled: "
        f"{policy.capitalize()} instance group policy was violated."
    )
    (event,) = [each for each in cloud.events(server_id) if each["result"] == "Error"]
    assert message in event["details"]
    assert message in cloud.plane.log("compute-agent")
    return event["host"]


def _assert_audit_names(cloud, policy, group, members):
    audit = cloud.command("audit")
    assert (audit.returncode, audit.stderr) == (1, "")
    (line,) = [each for each in audit.stdout.splitlines() if each.startswith(f"{policy}-broken")]
    assert all(name in line for name in (group, *members))


def _upcalls(cloud, server_ids):
    """The conductor records each upcall that passes, as an arrival on the server's claim."""
    claims = schema.claims.c
    query = sa.select(sa.func.count(claims.arrival)).where(claims.server_id.in_(server_ids))
    with cloud.plane.ledger.read() as db:
        return db.execute(query).scalar_one()


@either_policy
@pytest.mark.parametrize("disabled", [DEFAULTS, CLAIMS_ONLY])
def test_claims_settle_a_race(cloud, disabled, policy):
    _, members, policy_holds = _race(cloud, policy)
    assert policy_holds
    assert cloud.rescheduled(members) == []
    assert _upcalls(cloud, members) == (0 if NO_UPCALL in disabled else 2)


@either_policy
@pytest.mark.parametrize("disabled", [UPCALL_ONLY])
def test_without_claims_the_late_check_settles_a_race(cloud, disabled, policy):
    _, members, policy_holds = _race(cloud, policy)
    assert policy_holds
    (loser,) = cloud.rescheduled(members)
    assert _assert_turned_away(cloud, loser, policy) != cloud.server(loser).host


@either_policy
@pytest.mark.parametrize("disabled", [NEITHER])
def test_with_neither_the_race_is_lost_and_the_audit_says_so(cloud, disabled, policy):
    group, members, policy_holds = _race(cloud, policy)
    assert not policy_holds
    assert (cloud.rescheduled(members), _upcalls(cloud, members)) == ([], 0)
    _assert_audit_names(cloud, policy, group, members)
    cloud.member.remove(members[0])


@either_policy
@pytest.mark.parametrize("disabled", [DEFAULTS, UPCALL_ONLY])
def test_the_late_check_catches_drift(cloud, disabled, policy):
    _, first, second, wrong_host = _drift(cloud, policy)
    assert _assert_turned_away(cloud, second.id, policy) == wrong_host
    assert second.status == "ACTIVE"
    assert (second.host == cloud.host("a")) == (policy == "affinity")
    assert second.id not in cloud.hypervisor(wrong_host).guests()
    _mend_drift(cloud, first, second)


@either_policy
@pytest.mark.parametrize("disabled", [CLAIMS_ONLY, NEITHER])
def test_without_the_upcall_drift_is_left_to_the_audit(cloud, disabled, policy):
    group, first, second, wrong_host = _drift(cloud, policy)
    assert (second.status, second.host) == ("ACTIVE", wrong_host)
    assert (cloud.rescheduled([second.id]), _upcalls(cloud, [first.id, second.id])) == ([], 0)
    _assert_audit_names(cloud, policy, group, [first.id, second.id])
    _mend_drift(cloud, first, second)


@pytest.mark.hosts(a="64c/256G", b="4c/8G", c="2c/4G")
def test_an_agent_believes_its_own_hypervisor(cloud):
    """The second create does not wait for the planted guest to be reported."""
    group, a = cloud.member.group("anti-affinity"), cloud.hypervisor(cloud.host("a"))
    with cloud.only(cloud.host("b")):
        first = cloud.member.boot(group=group)
    a.plant(first.id)
    second = cloud.member.boot(group=group)
    assert _assert_turned_away(cloud, second.id, "anti-affinity") == a.host
    assert (second.status, second.host) == ("ACTIVE", cloud.host("c"))
    cloud.await_violations("guest-duplicated", "guest-without-claim")
    a.remove(first.id)
    cloud.await_violations()


@pytest.mark.hosts(a="1c/1G")
@pytest.mark.parametrize("disabled", [DEFAULTS, CLAIMS_ONLY, UPCALL_ONLY, NEITHER])
def test_services_warn_at_start_when_no_guard_is_left(cloud, disabled):
    for process in cloud.plane.pids(""):
        warnings = [line for line in cloud.plane.log(process).splitlines() if "WARNING" in line]
        warned = any(NO_UPCALL in line and NO_CLAIMS in line for line in warnings)
        assert warned == (len(disabled) == 2), process
