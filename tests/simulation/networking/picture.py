"""What OVN must be told, as a full read gives it after each commit."""

from collections import Counter

from conductor.ovn.facts import TABLES
from hostler.ledger import change_log
from hostler.ledger.networking import bindings, resources
from hostler.ledger.session import Reader
from tests.simulation.networking.setting import ADDRESSES

_QUERIES = {
    each.kind: f"SELECT id, * FROM {each.table.name} ORDER BY id" for each in TABLES.values()
}
_HOLDERS = (
    "SELECT id, host, task, generation, move FROM servers WHERE id IN (SELECT server_id FROM ports)"
)


class Picture:
    def __init__(self, world):
        self._world, self._db = world, Reader(world.database.storage.connection)
        self._writes = self._holders = self._revision = None
        self._rows = {}  # by kind
        self._told = {}  # by kind and id
        self._last_holders = {}  # by address
        self.ports, self.floating_ips = {}, {}
        self.hosts = {}  # by port, those that its binding names
        self.unlogged = []  # what has changed with no word in the change log
        self.changed = False  # since the last check
        self.doomed = set()  # what users have asked to delete
        self.given = set()  # every port that was not made for a server
        self.readdressed = set()  # ports, of which a guest may remember a former address

    def refresh(self):
        """Most commits change none of it, so rows are seldom decoded."""
        world, self.changed = self._world, False
        if self._writes == (writes := world.database.storage.raw.total_changes):
            return
        [(revision,)] = world.rows("SELECT revision FROM counter")
        rows = {kind: world.rows(query) for kind, query in _QUERIES.items()}
        holders = world.rows(_HOLDERS)
        if (rows, holders) != (self._rows, self._holders):
            self.changed = True
            if rows != self._rows:
                self._decode(rows)
            self._rows, self._holders = rows, holders
            self._compare_with_the_log()
        self._writes, self._revision = writes, revision

    def _decode(self, rows):
        def all_of(table):
            found = table.get_many(self._db, [row[0] for row in rows[table.kind]])
            return dict(sorted(found.items()))

        before = self.ports
        self.ports, self.floating_ips = all_of(resources.ports), all_of(resources.floating_ips)
        for id_, port in self.ports.items():
            if before.get(id_, port).fixed_ips != port.fixed_ips:
                self.readdressed.add(id_)
            if not port.delete_with_server and not port.device_owner:
                self.given.add(id_)
            for fixed in port.fixed_ips:
                if self._last_holders.get(fixed, id_) != id_:
                    self._world.seen["an address was given again"] += 1
                self._last_holders[fixed] = id_
        held = Counter(fixed.subnet_id for port in self.ports.values() for fixed in port.fixed_ips)
        if max(held.values()) > ADDRESSES:  # a router has one beside them
            self._world.seen["addresses ran out"] = 1

    def _compare_with_the_log(self):
        bound = bindings.of(self._db, self.ports.values())
        self.hosts = {id_: (each.host, each.migrating_to) for id_, each in bound.items()}
        before, self._told = (
            self._told,
            {
                (kind, row[0]): (row, self.hosts.get(row[0]))
                for kind, rows in self._rows.items()
                for row in rows
            },
        )
        differing = {key for key, _ in before.items() ^ self._told.items()}
        if before and differing:
            logged = change_log.networking_since(self._db, self._revision)
            self.unlogged = [
                (key, before.get(key), self._told.get(key)) for key in sorted(differing - logged)
            ]
