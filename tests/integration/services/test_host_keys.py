"""Real services obey only what is sealed by the right sender."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from hostler.auth.message_keys import AgentKeys
from hostler.ledger import servers
from hostler.model.guests import Operation, Power, PowerReport, ServerCommand, ServerResult
from hostler.model.tasks import ResultStatus
from hostler.rpc import oslo_bus
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import RemoteFailure
from hostler.rpc.conductor import ConductorClient
from hostler.rpc.sealed_bus import SealedBus
from tests.support.processes.sealing import issue_key
from tests.support.waiting import until


@pytest.mark.hosts(a="8c/16G")
@pytest.mark.backends("sqlite-redis")
def test_the_brokers_credentials_and_another_hosts_key_destroy_nothing(cloud, tmp_path):
    plane, server = cloud.plane, cloud.member.boot()
    with plane.ledger.read() as db:
        generation = servers.get_many(db, [server.id])[server.id].generation
    about = {"host": server.host, "server_id": server.id}
    conf = plane.local.conf
    key = issue_key(conf.identity.key_repository, "stranger", tmp_path / "key")

    with closing(oslo_bus.connect(conf, conf.transport_url)) as bus:
        destroy = ServerCommand(
            **about, generation=generation + 1, operation=Operation.DESTROY, request_id="r"
        )
        AgentClient(bus).perform([(f"agent-{number}", destroy) for number in (1, 2)])
        off = ServerResult(
            **about, generation=generation, status=ResultStatus.DONE, power=Power.OFF
        )
        stranger = ConductorClient(SealedBus(bus, AgentKeys(key, "stranger")), 30)
        stranger.report_result(off)
        # Under its own name it is heard, but not about the state of another host's server.
        stranger.report_result(replace(off, host="stranger"))
        for power in Power.OFF, None:
            stranger.report_power("stranger", PowerReport(server.id, power, generation))
        with pytest.raises(RemoteFailure, match="no longer wanted"):
            stranger.check_group("stranger", server.id, generation)
        until(lambda: "Dropped perform" in plane.log("compute-agent"), "the agent to drop it")
        until(lambda: "Dropped report_result" in plane.log("conductor"), "a conductor to drop it")

    assert cloud.server(server.id).status == "ACTIVE"
    assert cloud.guests() == {server.host: [server.id]}
