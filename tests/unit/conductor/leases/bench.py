"""A conductor's bench, with a scheduler's part in leases played by hand."""

from msgspec.structs import replace

from hostler.ledger import claims, leases
from hostler.ledger.claims import bookings
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.guests import Power
from hostler.model.leases import Booking, Eviction, LeaseKind, LeaseState, Terms
from hostler.model.servers import Task
from tests.support.conductors import Bench

WAITS = Terms(kind=LeaseKind.BEST_EFFORT, duration=100.0, preemptible=True)


class LeaseBench(Bench):
    def submit(self, count=2, terms=WAITS, **fields):
        return self.create(terms=terms, min_count=count, max_count=count, **fields)[0].lease_id

    def lease(self, lease_id):
        return self.read(leases.get_many, [lease_id])[lease_id]

    def members(self, lease_id):
        return self.read(leases.servers_of, [self.lease(lease_id)])[lease_id]

    def tasks(self, lease_id):
        return [server.task for server in self.members(lease_id)]

    def change(self, lease_id, **fields):
        lease = replace(self.lease(lease_id), **fields)
        self.ledger.write(lambda tx: leases.save_progress(tx, [lease]))

    def reserve(self, lease_id):
        booked = [Booking(lease_id, 2000.0, None, _claim(s)) for s in self.members(lease_id)]
        self.ledger.write(lambda tx: bookings.add(tx, booked))
        self.change(lease_id, state=LeaseState.RESERVED, due_at=2000.0)

    def start(self, lease_id):
        """On host a. The servers of a suspended lease are woken."""
        lease, members = self.lease(lease_id), self.members(lease_id)
        task = Task.WAKING if lease.state is LeaseState.SUSPENDED else Task.SPAWNING
        begun = {"host": "a", "task": task, "task_started_at": self.now, "task_sent_at": self.now}
        with self.ledger.transaction() as tx:
            claims.exchange(tx, [_claim(server) for server in members])
            save_states(tx, [replace(s, generation=s.generation + 1, **begun) for s in members])
        end = self.now + lease.time_left
        self.change(lease_id, state=LeaseState.RUNNING, ends_at=end, due_at=end)
        return lease_id

    def running(self, **fields):
        lease_id = self.start(self.submit(**fields))
        self.answer(lease_id, Power.RUNNING)
        return lease_id

    def preempt(self, lease_id, suspend=True, after=30, requeue=False):
        begin = self.now + after
        eviction = Eviction(begin_at=begin, done_by=begin + 5, suspend=suspend, requeue=requeue)
        self.change(lease_id, eviction=eviction, due_at=begin)
        self.tend(after)
        return lease_id

    def suspended(self):
        lease_id = self.preempt(self.running())
        self.answer(lease_id, Power.SUSPENDED)
        return lease_id

    def answer(self, lease_id, power):
        for server in self.members(lease_id):
            if server.task:
                self.finish(server, power=power)
        self.tend()

    def tend(self, after=0):
        self.now += after
        self.operations.leases.run_due()


def _claim(server):
    return Claim(server.id, "a", server.spec.flavor.amounts)
