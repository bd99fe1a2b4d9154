"""A message that is lost, late or repeated strands no server and leaks no claim."""

import pytest

from conductor.lifecycle.events import Requested
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.servers.commands import CommandBuilder
from hostler.ledger import servers
from hostler.ledger.hosts import ownership
from hostler.model.guests import Operation
from hostler.model.identity import Caller
from hostler.rpc import agent as agent_rpc
from hostler.rpc.agent import AgentClient
from hostler.rpc.scheduler import SchedulerClient
from tests.support.processes.raw_requests import raw_create
from tests.support.processes.sealing import agent_bus, controller_bus
from tests.support.sizes import shape
from tests.support.user import statuses
from tests.support.waiting import at_once, until

pytestmark = [
    pytest.mark.backends("sqlite-redis"),
    pytest.mark.processes(schedulers=2, conductors=1, agents=1),
    pytest.mark.options(DEFAULT={"rpc_response_timeout": 1}, conductor={"resend_interval": 1}),
]


@pytest.fixture
def bus(cloud):
    conf = cloud.plane.local.conf
    with controller_bus(conf) as connected:
        yield connected


def _stored(cloud, ids):
    with cloud.plane.ledger.read() as db:
        return servers.get_many(db, ids)


def _holder(cloud, host):
    with cloud.plane.ledger.read() as db:
        return ownership.of_hosts(db, [host])[host]


@pytest.mark.hosts(a="8c/16G")
def test_builds_that_an_agent_took_and_never_recorded(cloud):
    """Nova bug 1833581. A listener that forgets what it takes is the agent in its last moment."""
    host, taken = cloud.host("a"), set()
    cloud.plane.halt("compute-agent-1")
    agent = _holder(cloud, host).agent
    local = cloud.plane.local
    with agent_bus(local.conf, agent, local.state.key_file(agent)) as forgetful:
        forgetful.listen(
            agent_rpc._address(agent),
            agent_rpc.Agent.handlers(perform=lambda c: taken.add(c.server_id)),
        )
        ids = cloud.member.race(5)
        until(lambda: taken >= set(ids), "the builds to be delivered")
    cloud.plane.revive()
    assert statuses(cloud.all_settled()) == {"ACTIVE": 5}
    assert (cloud.claims(), cloud.guests()) == ({host: 5}, {host: sorted(ids)})


@pytest.mark.hosts(a="2c/4G")
def test_a_claim_whose_build_was_never_sent(cloud, bus):
    """Nova bug 1859496."""
    plane, host, user = cloud.plane, cloud.host("a"), cloud.new_user()
    with plane.paused("scheduler"):
        server_id = user.create("2c/4G")
        plane.halt("conductor-1")
    SchedulerClient(bus, 30).place([server_id])
    claimed = _stored(cloud, [server_id])[server_id]
    assert (claimed.host, cloud.hypervisor(host).guests()) == (host, {})
    with plane.ledger.read() as db:
        (build,) = CommandBuilder(plane.local.conf).compose(db, [claimed])

    # The delete is recorded before any conductor can send the build again.
    delete = ServerEvent(
        server_id,
        Requested(Operation.DESTROY, Caller("", user.project_id, frozenset(), "req-delete"), False),
    )
    plane.ledger.write_batched(Transitions(max_attempts=1).apply, delete)
    plane.revive()
    assert cloud.all_settled() == []
    assert (cloud.claims(), user.usage()) == ({}, (0, 0, 0))

    AgentClient(bus).perform([(_holder(cloud, host).agent, build)])
    successor = user.boot("2c/4G")  # its command comes after the late one
    assert (successor.status, cloud.guests()) == ("ACTIVE", {host: [successor.id]})


@pytest.mark.hosts(rack=shape("8c/16G", count=10))
def test_a_scheduling_call_that_times_out_and_is_repeated(cloud, bus):
    """Nova bug 1795992. The calls pile up, and both schedulers then take them."""
    plane = cloud.plane
    plane.flavor("1c/1G")
    for host in cloud.fleet():
        cloud.hypervisor(host).hold_builds()
    timeouts = plane.log("conductor").count("did not answer place")
    with plane.paused("scheduler"):
        first = cloud.member.create(min_count=50)
        until(
            lambda: plane.log("conductor").count("did not answer place") > timeouts,
            "the calls to time out",
        )

    # While they are still building, nothing but the stored decision stops a second one.
    def decision():
        server = _stored(cloud, [first])[first]
        return server.host, server.generation

    until(lambda: sum(cloud.claims().values()) >= 50, "the servers to be placed")
    placed = decision()
    assert first in SchedulerClient(bus, 30).place([first])
    assert (decision(), sum(cloud.claims().values())) == (placed, 50)
    cloud.release_builds()
    built = cloud.all_settled()
    ids = sorted(server.id for server in built)
    assert statuses(built) == {"ACTIVE": 50}
    decided = _stored(cloud, ids)
    assert sorted(SchedulerClient(bus, 30).place(ids)) == ids
    assert _stored(cloud, ids) == decided
    assert sum(cloud.claims().values()) == 50
    assert sorted(guest for guests in cloud.guests().values() for guest in guests) == ids


@pytest.mark.hosts(a="8c/16G")
def test_a_create_repeated_across_its_conductors_death(cloud):
    user = cloud.new_user()
    with cloud.plane.paused("scheduler"):
        first = raw_create(cloud, user, key="once")
        cloud.plane.halt("conductor-1")
    cloud.plane.revive()
    repeats = at_once(lambda _: raw_create(cloud, user, key="once"), range(4))
    answer = first.json()
    del answer["server"]["adminPass"]  # it is given once, and is not kept
    assert [(each.status_code, each.json()) for each in repeats] == [(202, answer)] * 4
    assert statuses(cloud.all_settled()) == {"ACTIVE": 1}
    assert cloud.guests() == {cloud.host("a"): [first.json()["server"]["id"]]}
