"""Races and drift, under each setting of the two [workarounds] options."""

import pytest

from tests.functional.steps.late_check import (
    CLAIMS_ONLY,
    DEFAULTS,
    NEITHER,
    NO_CLAIMS,
    NO_UPCALL,
    UPCALL_ONLY,
    assert_audit_names,
    assert_turned_away,
    either_policy,
    upcalls,
)
from tests.support.user import per_host, statuses
from tests.support.waiting import until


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


@either_policy
@pytest.mark.parametrize("disabled", [DEFAULTS, CLAIMS_ONLY])
def test_claims_settle_a_race(cloud, disabled, policy):
    _, members, policy_holds = _race(cloud, policy)
    assert policy_holds
    assert cloud.rescheduled(members) == []
    assert upcalls(cloud, members) == (0 if NO_UPCALL in disabled else 2)


@either_policy
@pytest.mark.parametrize("disabled", [UPCALL_ONLY])
def test_without_claims_the_late_check_settles_a_race(cloud, disabled, policy):
    _, members, policy_holds = _race(cloud, policy)
    assert policy_holds
    (loser,) = cloud.rescheduled(members)
    assert assert_turned_away(cloud, loser, policy) != cloud.server(loser).host


@either_policy
@pytest.mark.parametrize("disabled", [NEITHER])
def test_with_neither_the_race_is_lost_and_the_audit_says_so(cloud, disabled, policy):
    group, members, policy_holds = _race(cloud, policy)
    assert not policy_holds
    assert (cloud.rescheduled(members), upcalls(cloud, members)) == ([], 0)
    assert_audit_names(cloud, policy, group, members)
    cloud.member.remove(members[0])


@pytest.mark.hosts(a="64c/256G", b="4c/8G", c="2c/4G")
def test_an_agent_believes_its_own_hypervisor(cloud):
    """The second create does not wait for the planted guest to be reported."""
    group, a = cloud.member.group("anti-affinity"), cloud.hypervisor(cloud.host("a"))
    with cloud.only(cloud.host("b")):
        first = cloud.member.boot(group=group)
    a.plant(first.id)
    second = cloud.member.boot(group=group)
    assert assert_turned_away(cloud, second.id, "anti-affinity") == a.host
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
