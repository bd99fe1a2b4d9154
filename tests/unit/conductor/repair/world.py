"""A conductor whose hosts are dictionaries."""

from msgspec.structs import replace

from conductor.audit.report import audit
from conductor.servers import recovery_metadata
from hostler.ledger import server_groups
from hostler.ledger.backup import dump
from hostler.model.errors import Unavailable
from hostler.model.guest_specs import ConfigDrive
from hostler.model.guests import Operation, Power, PowerReport
from hostler.model.recovery import Examined, Papers
from tests.support import values
from tests.support.conductors import MEMBER, Bench

LAN = "99999999-9999-4999-8999-999999999999"


class World(Bench):
    def __init__(self, ledger, folder):
        super().__init__(ledger, **{"network.lan": {"id": LAN, "cidr": "10.0.0.0/28"}})
        self.has = {host: {} for host in "abc"}
        self.inventories, self.silent = {}, set()
        self.while_asked = lambda: None
        self._backup = folder / "backup"

    def examine(self, host, server_ids):
        if host.name in self.silent:
            raise Unavailable("No answer.")
        answer = dict.fromkeys(server_ids, Examined()) | self.has[host.name]
        self.while_asked()
        return answer

    def boot(self, host, **fields):
        return self.build(self.place(host, networks=(LAN,), **fields))

    def build(self, server, fit=None):
        group = self.read(server_groups.get_many, [server.group_id]).get(server.group_id)
        papers = recovery_metadata.write(
            server, group, ConfigDrive(hostname="", public_keys={"key": "ssh-x"})
        )
        self.has[server.host][server.id] = Examined(
            power=Power.RUNNING, generation=server.generation, papers=Papers(papers, fit)
        )
        self.finish(server)
        return self.server(server)

    def delete(self, server):
        self.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
        server = self.server(server)
        self.has[server.host][server.id] = Examined(generation=server.generation, destroyed=True)
        self.finish(server, power=None)

    def power_off(self, server):
        guests = self.has[server.host]
        guests[server.id] = replace(guests[server.id], power=Power.OFF)

    def move(self, server, source, destination):
        self.has[destination][server.id] = self.has[source].pop(server.id)
        self.report(source, destination)

    def report(self, *hosts):
        for host in hosts or self.has:
            seen = [PowerReport(id_, e.power, 0) for id_, e in self.has[host].items() if e.power]
            inventory = self.inventories.get(host, values.inventory())
            self.endpoint.register(
                values.registration(host, f"agent-{host}", inventory, tuple(seen))
            )

    def back_up(self):
        with self._backup.open("wb") as file:
            dump.save(self.ledger, file)

    def restore(self):
        self.now += 60
        with self._backup.open("rb") as file:
            dump.verify(file)
            dump.restore(self.ledger, file)
        self.driven.clear()
        self.sent.clear()

    def audit(self):
        return audit(self.ledger, 600, "default")

    def codes(self):
        return {violation.code for violation in self.audit().violations}

    def repair(self):
        return self.operations.repair(MEMBER)

    def mended(self):
        """The actions of a repair that must leave nothing."""
        repaired = self.repair()
        assert repaired.violations == []
        return [step.action for step in repaired.steps]

    def advice(self):
        return {left.code: left.advice for left in self.repair().violations}
