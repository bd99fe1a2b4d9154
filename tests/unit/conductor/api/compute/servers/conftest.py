import pytest
from msgspec.structs import replace

from hostler.ledger import claims, hosts, servers
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.guests import Power
from hostler.model.servers import State
from tests.support import values


@pytest.fixture
def land():
    """Puts a server on a host as a finished build would, and then applies `changes`."""

    def on_host(api, server_id, host="host-1", zone=None, **changes):
        with api.ledger.transaction() as tx:
            server = servers.get_many(tx, [server_id])[server_id]
            hosts.report(tx, {host: ("agent", values.inventory(availability_zone=zone))})
            claims.add(tx, [Claim(server_id, host, server.spec.flavor.amounts)])
            built = {"state": State.ACTIVE, "task": None, "power": Power.RUNNING}
            built |= {"host": host, "launched_at": tx.now}
            save_states(tx, [replace(server, **built | changes)])
        return server_id

    return on_host
