import pytest

from hostler.ledger import claims, hosts, quotas, servers
from hostler.model.quotas import Usage
from tests.support import values


class Site:
    """A ledger, written to as agents and conductors would."""

    def __init__(self, ledger):
        self.ledger = ledger

    def add_hosts(self, *names, **inventory):
        reports = dict.fromkeys(names, ("agent", values.inventory(**inventory)))
        self.ledger.write(lambda tx: hosts.report(tx, reports))

    def accept(self, count=1, size=None, **fields):
        """The ids of one create's servers, charged to the project's quota."""
        size = size or values.flavor()
        fields = {"reservation_id": values.new_id(), "min_count": count} | fields
        new = [values.server(size, launch_index=index, **fields) for index in range(count)]
        with self.ledger.transaction() as tx:
            servers.add(tx, new)
            quotas.add_usage(tx, {("project", "user"): Usage().plus(size, count)})
        return [server.id for server in new]

    def boot(self, placer, count=1, size=None, **fields):
        ids = self.accept(count, size, **fields)
        assert placer.place([ids]) == [ids]
        return self.servers(ids)

    def servers(self, ids):
        with self.ledger.read() as db:
            found = servers.get_many(db, ids)
        return [found[server_id] for server_id in ids]

    def hosts_of(self, ids):
        """By their claims, which must agree with their rows."""
        with self.ledger.read() as db:
            claimed = {claim.server_id: claim.host for claim in claims.of_servers(db, ids)}
        found = [claimed.get(server_id) for server_id in ids]
        assert found == [server.host for server in self.servers(ids)]
        return found

    def claims_by_host(self):
        with self.ledger.read() as db:
            return {host.name: host.claims for host in hosts.get_all(db)}

    def quota_used(self):
        with self.ledger.read() as db:
            return quotas.usage(db, ["project"])["project"]


@pytest.fixture
def site(ledger):
    return Site(ledger)
