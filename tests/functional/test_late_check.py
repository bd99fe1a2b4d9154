"""Races and drift, under each setting of the two [workarounds] options."""

import pytest

from tests.functional.steps.late_check import (
    CLAIMS_ONLY,
    DEFAULTS,
    NEITHER,
    UPCALL_ONLY,
    assert_audit_names,
    assert_turned_away,
    either_policy,
    upcalls,
)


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


@either_policy
@pytest.mark.parametrize("disabled", [DEFAULTS, UPCALL_ONLY])
def test_the_late_check_catches_drift(cloud, disabled, policy):
    _, first, second, wrong_host = _drift(cloud, policy)
    assert assert_turned_away(cloud, second.id, policy) == wrong_host
    assert second.status == "ACTIVE"
    assert (second.host == cloud.host("a")) == (policy == "affinity")
    assert second.id not in cloud.hypervisor(wrong_host).guests()
    _mend_drift(cloud, first, second)


@either_policy
@pytest.mark.parametrize("disabled", [CLAIMS_ONLY, NEITHER])
def test_without_the_upcall_drift_is_left_to_the_audit(cloud, disabled, policy):
    group, first, second, wrong_host = _drift(cloud, policy)
    assert (second.status, second.host) == ("ACTIVE", wrong_host)
    assert (cloud.rescheduled([second.id]), upcalls(cloud, [first.id, second.id])) == ([], 0)
    assert_audit_names(cloud, policy, group, [first.id, second.id])
    _mend_drift(cloud, first, second)
