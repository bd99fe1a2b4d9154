"""Deleting a server at any stage of its build leaves no claim and no guest."""

import pytest

from hostler.ledger import hosts, servers
from hostler.model.guest_specs import GuestSpec
from hostler.model.guests import Operation, ServerCommand
from hostler.rpc.agent import AgentClient
from tests.support.processes.sealing import controller_bus
from tests.support.sizes import shape
from tests.support.waiting import at_once, until

SIZE = "2c/4G"
pytestmark = pytest.mark.hosts(a=SIZE)


def _assert_nothing_is_left(cloud, user):
    assert cloud.all_settled() == []
    assert (cloud.claims(), cloud.guests(), user.usage()) == ({}, {}, (0, 0, 0))
    # A late message would have come before these are built.
    fillers = [user.boot(SIZE) for _ in cloud.fleet()]
    assert cloud.guests() == {server.host: [server.id] for server in fillers}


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


def test_before_it_is_placed(cloud):
    user = cloud.new_user()
    with cloud.plane.paused("scheduler"):
        server_id = user.create(SIZE)
        assert cloud.server(server_id).task == "scheduling"
        user.remove(server_id)
    _assert_nothing_is_left(cloud, user)


def test_before_its_host_has_heard_of_it(cloud):
    user = cloud.new_user()
    with cloud.plane.paused("compute-agent"):
        server_id = user.create(SIZE)
        until(cloud.claims, "a claim")
        user.delete(server_id)
        assert cloud.claims() == {cloud.host("a"): 1}  # a guest may yet appear
    _assert_nothing_is_left(cloud, user)


@pytest.mark.parametrize("failures", [0, 1], ids=["succeeds", "fails"])
def test_while_its_guest_is_being_made(cloud, failures):
    user, hypervisor = cloud.new_user(), cloud.hypervisor(cloud.host("a"))
    hypervisor.hold_builds()
    server_id = user.create(SIZE)
    until(hypervisor.held, "the build to begin")
    user.delete(server_id)
    assert cloud.claims() == {cloud.host("a"): 1}
    hypervisor.fail_builds(failures)
    hypervisor.release_builds()
    _assert_nothing_is_left(cloud, user)


@pytest.mark.hosts(b=SIZE)
def test_during_its_second_attempt(cloud):
    user, hypervisors = cloud.new_user(), [cloud.hypervisor(host) for host in cloud.fleet()]
    for hypervisor in hypervisors:
        hypervisor.hold_builds()
    server_id = user.create(SIZE)
    (first,) = until(lambda: [each for each in hypervisors if each.held()], "the build to begin")
    (second,) = set(hypervisors) - {first}
    first.fail_builds(1)
    first.release_builds()
    until(second.held, "the second attempt")
    user.delete(server_id)
    second.release_builds()
    _assert_nothing_is_left(cloud, user)


@pytest.mark.parametrize(("size", "status"), [(SIZE, "ACTIVE"), ("4c/8G", "ERROR")])
def test_after_its_build_has_ended(cloud, size, status):
    user = cloud.new_user()
    server = user.boot(size)
    assert server.status == status
    user.delete(server.id)
    _assert_nothing_is_left(cloud, user)


def test_before_a_late_copy_of_its_build_command_arrives(cloud):
    user, conf = cloud.new_user(), cloud.plane.local.conf
    server = user.boot(SIZE)
    late = _build_order(cloud, server.id)
    user.remove(server.id)
    with controller_bus(conf) as bus:
        AgentClient(bus).perform([late])
    _assert_nothing_is_left(cloud, user)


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
    _assert_nothing_is_left(cloud, user)
