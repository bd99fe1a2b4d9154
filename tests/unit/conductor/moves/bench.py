"""A conductor and a scheduler on one ledger, whose moves a test takes one step at a time."""

from msgspec.structs import astuple, replace

from conductor.audit.report import audit
from conductor.servers.commands import CommandBuilder
from hostler.ledger import claims, flavors, moves, servers
from hostler.ledger.servers import leftovers
from hostler.model.allocations import Amounts
from hostler.model.guests import Operation, Power
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.quotas import Usage
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.leases.bench import LeaseBench
from tests.unit.conductor.moves.hosts import Hosts
from tests.unit.scheduler import build

COLD, RESIZE, LIVE, EVACUATION = MoveKind
SMALL, WIDE, TALL = values.flavor(), values.flavor(2, 512), values.flavor(1, 2048)
NAMES = "abc"
_DESTROYING = (Task.DELETING, Task.REQUEUEING, Task.ABANDONING)


class MoveBench(LeaseBench):
    """It checks the books after every step. Servers are named by their ids."""

    def __init__(self, ledger, **options):
        self.hosts, self.boots = Hosts(NAMES), dict.fromkeys(NAMES, 0)
        self.ids, self.down, self.done = [], set(), []
        self.storage = None  # what hosts say that they share, from their next registration
        self.tolerated = set()  # of what an audit finds
        super().__init__(ledger, DEFAULT={"allow_resize_to_same_host": True}, **options)
        self.moves, self._composer = self.operations.moves, CommandBuilder(self.conf)
        self.placer = build.placer(ledger, self.conf)
        with ledger.transaction() as tx:
            flavors.add(tx, WIDE)
            flavors.add(tx, TALL)

    def __getitem__(self, id_):
        return self.read(servers.get_many, [id_])[id_]

    def boot(self, host="a", **fields):
        self.ids.append(id_ := self.place(host, **fields).id)
        self.run(id_)
        self.done.clear()
        return id_

    def boot_leased(self, count=1):
        lease_id = self.start(self.submit(count))
        ids = [server.id for server in self.members(lease_id)]
        self.ids += ids
        self.run(*ids)
        return lease_id, *ids

    def begin(self, id_, kind, **wish):
        """An evacuation's source is forced down first."""
        if kind is EVACUATION:
            self.force_down(self[id_].host)
        plain = {"host": "b", "flavor_id": WIDE.id if kind is RESIZE else None}
        self.moves.begin(MEMBER, id_, MoveRequest(kind=kind, **(plain | wish)))
        return id_

    def begin_unit(self, ids, kind, **wish):
        unit = MoveRequest(kind=kind, unit=values.new_id(), auto_confirm=True, **wish)
        self.ledger.write(lambda tx: self.moves.begin_in(tx, MEMBER, dict.fromkeys(ids, unit)))

    def act(self, id_, verb):
        self.operations.servers.act(MEMBER, id_, verb)

    def abort(self, id_):
        self.moves.abort(MEMBER, id_, self.last_move(id_).uuid)

    def last_move(self, id_):
        return self.read(moves.of_server, id_)[-1]

    def command(self, id_):
        return next(iter(self.read(self._composer.compose, [self[id_]])), None)

    def perform(self, id_, fail=False):
        """The host does its part, and the conductor has yet to hear of it."""
        command = self.command(id_)
        if command is None or command.host in self.down:
            return None
        self.done.append(f"{command.operation} {command.host}")
        return self.hosts.perform(command, fail)

    def step(self, id_, fail=False, **said):
        """False if it waits for something else. `said` overrides what the host answers."""
        if self[id_].task is Task.MOVE_SCHEDULING:
            self.placer.place([[id_]])
        elif outcome := self.perform(id_, fail):
            self.endpoint.report_result(replace(outcome, **said))
        else:
            return False
        self.check()
        return True

    def run_to(self, id_, task):
        """It confirms or reverts, if the task lies beyond that."""
        while (server := self[id_]).task is not task:
            if server.task is None:
                reverts = task in (Task.HALTING, Task.RESTORING)
                (self.moves.revert if reverts else self.moves.confirm)(MEMBER, id_)
            else:
                assert self.step(id_)
        self.done.clear()
        return id_

    def run(self, *ids):
        """Until none can go on. Returns the commands since the last `run_to`."""
        for _ in range(50):
            if not sum(self.step(id_) for id_ in ids):
                return ", ".join(self.done)
        raise AssertionError(f"It never ends: {self.done[-10:]}")

    def wait(self, seconds):
        self.now += seconds
        self.reconciler.drive_stalled()

    def register(self, host):
        shown = [self.hosts.sighting(host, id_) for id_ in self.hosts.copies[host]]
        guests = tuple(each for each in shown if each.power)
        boot_id, inventory = str(self.boots[host]), values.inventory(storage=self.storage)
        return self.endpoint.register(
            values.registration(host, f"agent-{host}", inventory, guests, boot_id=boot_id)
        )

    def reboot(self, host):
        self.hosts.cut_power(host)
        self.hosts.cut.discard(host)
        self.boots[host] += 1
        return self.register(host)

    def force_down(self, host):
        self.hosts.cut_power(host)
        self.down.add(host)
        self.operations.hosts.set_forced_down(host, True)
        self.check()

    def bring_back(self, host, fail=False):
        self.operations.hosts.set_forced_down(host, False)
        self.down.discard(host)
        self.reboot(host)
        self.clear_leftovers(fail)

    def leftovers(self):
        return self.read(leftovers.on_hosts, NAMES)

    def clear_leftovers(self, fail=False):
        for command in self.leftovers():
            if command.host not in self.down:
                outcome = self.hosts.perform(command, fail)
                assert outcome, "the host would ignore this command for ever"
                self.endpoint.report_result(outcome)
        self.check()

    def shut_down_inside(self, id_, host):
        self.hosts.copies[host][id_].power = Power.OFF
        self.endpoint.report_power(host, self.hosts.sighting(host, id_))

    def claims(self, id_):
        return {claim.host: claim.amounts for claim in self.read(claims.of_servers, [id_])}

    def end(self, id_):
        """How its last move ended, and where and how that left it."""
        server = self[id_]
        assert (server.task, server.move) == (None, None)
        return self.last_move(id_).status, server.host, server.state

    def check(self):
        """What must hold between any two steps."""
        with self.ledger.read() as db:
            found = servers.get_many(db, self.ids).values()
            held = claims.of_servers(db, self.ids)
            owed = {(c.server_id, c.host) for c in leftovers.on_hosts(db, NAMES)}
        charged = Usage()
        for server in found:
            claimed = {claim.host: claim.amounts for claim in held if claim.server_id == server.id}
            assert claimed == _due(server)
            self._check_copies(server, claimed, owed)
            if left := server.unrestored:
                assert (server.state, server.host) == (State.ERROR, left.source)
            if move := server.move:
                charged = charged.plus(_larger(move.former.flavor, move.wanted.flavor), 1)
            elif server.holds_quota:
                charged = charged.plus(server.spec.flavor, 1)
        assert self.usage() == charged
        assert set(self.codes()) <= self.tolerated | ({"server-stranded"} if self.down else set())

    def codes(self):
        return [each.code for each in audit(self.ledger, 1e9, "default").violations]

    def _check_copies(self, server, claimed, owed):
        copies = self.hosts.of(server.id)
        assert sum(copy.power is Power.RUNNING for copy in copies.values()) <= 1
        assert all(host in claimed or (server.id, host) in owed for host in copies)
        if server.launched_at and server.host and server.task not in _DESTROYING:
            given_up = server.state is State.ERROR and not copies
            assert given_up or any(copies[host].whole for host in claimed if host in copies)

    def check_at_rest(self):
        """Once every host is back, each server has one guest, as the ledger describes it."""
        for host in sorted(self.down):
            self.bring_back(host)
        self.clear_leftovers()
        self.run(*self.ids)
        assert self.leftovers() == []
        for id_ in self.ids:
            server, copies = self[id_], self.hosts.of(id_)
            assert (server.task, server.move) == (None, None)
            assert set(copies) == {server.host} - {None}
            if server.host:
                assert copies[server.host].power == server.power
            if server.state in (State.ACTIVE, State.STOPPED):
                assert copies[server.host].vcpus == server.spec.flavor.vcpus
        return self.codes()


def _larger(one, other):
    return values.flavor(max(one.vcpus, other.vcpus), max(one.memory_mb, other.memory_mb))


def _due(server):
    move = server.move
    if server.state is State.SUSPENDED:
        return {server.host: Amounts(disk_mb=server.spec.flavor.amounts.disk_mb)}
    if move is None or move.destination is None or _has_let_go_of_its_source(server):
        return {server.host: server.spec.flavor.amounts} if server.host else {}
    former, wanted = move.former.flavor.amounts, move.wanted.flavor.amounts
    if move.source == move.destination:
        return {move.source: Amounts(*map(max, astuple(former), astuple(wanted)))}
    return {move.source: former, move.destination: wanted}


def _has_let_go_of_its_source(server):
    return server.task is Task.COMMITTING and server.move.source != server.move.destination


def delete(bench, id_):
    bench.act(id_, Operation.DESTROY)
    return bench.run(id_)
