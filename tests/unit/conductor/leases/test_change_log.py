"""No request names the servers that a lease takes with it, so the log has to."""

import logging

import pytest

from hostler.model.guests import Power
from tests.support.manual import MEMBER
from tests.unit.conductor.leases.steps import (
    finish_tasks,
    preempt,
    run_due,
    running_lease,
    servers_of,
)


@pytest.fixture
def lines_about(cloud, caplog):
    caplog.set_level(logging.INFO)

    def lines(lease_id):
        return [
            [
                line.partition("] ")[2].removesuffix(f" target={server.id} lease={lease_id}")
                for line in caplog.messages
                if f"target={server.id}" in line
            ]
            for server in servers_of(cloud, lease_id)
        ]

    return lines


def test_the_end_of_a_lease(cloud, lines_about, caplog):
    lease_id = running_lease(cloud)
    run_due(cloud, 100)
    run_due(cloud, 1)
    line = 'user=- project=- action=delete cause="Its lease came to its end."'
    assert lines_about(lease_id) == [[line]] * 2
    assert f"[{servers_of(cloud, lease_id)[0].request_id}] user=-" in caplog.text


def test_a_cancel_names_its_user(cloud, lines_about):
    lease_id = running_lease(cloud)
    cloud.operations.leases.cancel(MEMBER, lease_id)
    who = f"user={MEMBER.user_id} project={MEMBER.project_id}"
    assert lines_about(lease_id) == [[f'{who} action=delete cause="Its lease was cancelled."']] * 2


@pytest.mark.parametrize(
    ("how", "action", "power"),
    [
        ({}, "suspend", Power.SUSPENDED),
        ({"suspend": False}, "shut-down", Power.OFF),
        ({"requeue": True}, "requeue", None),
    ],
)
def test_a_preemption(cloud, lines_about, how, action, power):
    lease_id = preempt(cloud, running_lease(cloud), **how)
    finish_tasks(cloud, lease_id, power)
    line = f'user=- project=- action={action} cause="Its lease was preempted."'
    assert lines_about(lease_id) == [[line]] * 2
