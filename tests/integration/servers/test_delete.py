"""Deleting a server at any stage of its build leaves no claim and no guest."""

import pytest

from hostler.ledger import hosts, servers
from hostler.model.guest_specs import GuestSpec
from hostler.model.guests import Operation, ServerCommand
from hostler.rpc.agent import AgentClient
from tests.functional.steps.delete import SIZE, assert_nothing_is_left
from tests.support.processes.sealing import controller_bus
from tests.support.sizes import shape
from tests.support.waiting import at_once

pytestmark = pytest.mark.hosts(a=SIZE)


def _build_order(cloud, server_id):
    """The agent of a server that has just been built, and a command like the one that built it."""
    with cloud.plane.ledger.read() as db:
        server = servers.get_many(db, [server_id])[server_id]
        agent = hosts.get_many(db, [server.host])[server.host].agent
    guest = GuestSpec(
        name=server.name,
        project_id=server.project_id,
        image_id=server.spec.image.id,
        vcpus=server.spec.flavor.vcpus,
        memory_mb=server.spec.flavor.memory_mb,
        root_gb=server.spec.flavor.root_gb,
    )
    return agent, ServerCommand(
        host=server.host,
        server_id=server_id,
        generation=server.generation,
        operation=Operation.SPAWN,
        request_id=server.request_id,
        guest=guest,
    )


def test_before_a_late_copy_of_its_build_command_arrives(cloud):
    user, conf = cloud.new_user(), cloud.plane.local.conf
    server = user.boot(SIZE)
    late = _build_order(cloud, server.id)
    user.remove(server.id)
    with controller_bus(conf) as bus:
        AgentClient(bus).perform([late])
    assert_nothing_is_left(cloud, user)


@pytest.mark.hosts(rack=shape(SIZE, count=7, build_seconds=0.02))
def test_at_whatever_stage_a_race_finds_it(cloud):
    user = cloud.new_user()
    group = user.group("anti-affinity")

    def churn(worker):
        for looks in range(8):
            if worker == 0:
                assert cloud.violations() == []
                continue
            server_id = user.create(SIZE, group if worker % 2 else None)
            for _ in range(looks // 2):  # each look gives the build a little longer
                cloud.server(server_id)
            user.delete(server_id)

    at_once(churn, range(8))
    assert_nothing_is_left(cloud, user)
