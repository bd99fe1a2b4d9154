"""A ledger in which tests plant rows."""

from conductor.audit.report import audit
from hostler.ledger import claims, hosts, quotas, schema, server_groups, servers
from hostler.model.allocations import Claim
from hostler.model.guests import Operation, Power
from hostler.model.quotas import Usage
from hostler.model.servers import State
from tests.support import values

TIMEOUT = 600
SIZE = values.flavor(2, 1024, 1, ephemeral_gb=2, swap_mb=5)


class Books:
    """Hosts a, b and c, and whatever rows a test plants."""

    def __init__(self, ledger):
        self.ledger = ledger
        ledger.clock = lambda: TIMEOUT
        with ledger.transaction() as tx:
            hosts.report(tx, dict.fromkeys("abc", ("agent", values.inventory())))

    def group(self, policy, **fields):
        group = values.group(policy, **fields)
        self.ledger.write(lambda tx: server_groups.add(tx, group))
        return group.id

    def server(self, state=State.ACTIVE, task=None, host="a", claim=..., guest=..., **fields):
        """Unless told otherwise, it has its claim and its guest on its host."""
        fields.setdefault("holds_quota", host is not None or state is State.BUILDING)
        server = values.server(SIZE, state=state, task=task, host=host, **fields)
        with self.ledger.transaction() as tx:
            servers.add(tx, [server])
            quotas.add_usage(tx, {server.owner: Usage().plus(SIZE, int(server.holds_quota))})
            for name in (host if claim is ... else claim) or "":
                claims.add(tx, [Claim(server.id, name, SIZE.amounts)])
        for name in (host if guest is ... else guest) or "":
            self.guest(server.id, name)
        return server.id

    def guest(self, server_id, host):
        self.run(schema.guests.insert().values(server_id=server_id, host=host, power=Power.RUNNING))

    def leftover(self, server_id, host):
        row = {"server_id": server_id, "host": host, "generation": 2, "request_id": "req"}
        self.run(schema.leftovers.insert().values(**row, verb=Operation.DESTROY))

    def change_host(self, name, **columns):
        self.run(schema.hosts.update().where(schema.hosts.c.name == name).values(columns))

    def run(self, statement):
        self.ledger.write(lambda tx: tx.execute(statement))

    def violations(self):
        report = audit(self.ledger, TIMEOUT, "nova")
        assert report.clean == (not report.violations)
        return report.violations

    def codes(self):
        return [each.code for each in self.violations()]
