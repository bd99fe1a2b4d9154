"""No request names the servers that a lease takes with it, so the log has to."""

import logging

import pytest

from hostler.model.guests import Power
from tests.support.conductors import MEMBER


@pytest.fixture
def lines_about(bench, caplog):
    caplog.set_level(logging.INFO)

    def lines(lease_id):
        return [
            [
                line.partition("] ")[2].removesuffix(f" target={server.id} lease={lease_id}")
                for line in caplog.messages
                if f"target={server.id}" in line
            ]
            for server in bench.members(lease_id)
        ]

    return lines


def test_the_end_of_a_lease(bench, lines_about, caplog):
    lease_id = bench.running()
    bench.tend(100)
    bench.tend(1)
    line = 'user=- project=- action=delete cause="Its lease came to its end."'
    assert lines_about(lease_id) == [[line]] * 2
    assert f"[{bench.members(lease_id)[0].request_id}] user=-" in caplog.text


def test_a_cancel_names_its_user(bench, lines_about):
    lease_id = bench.running()
    bench.operations.leases.cancel(MEMBER, lease_id)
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
def test_a_preemption(bench, lines_about, how, action, power):
    lease_id = bench.preempt(bench.running(), **how)
    bench.answer(lease_id, power)
    line = f'user=- project=- action={action} cause="Its lease was preempted."'
    assert lines_about(lease_id) == [[line]] * 2
