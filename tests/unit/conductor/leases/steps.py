"""A scheduler's part in leases, played by hand on a manual cloud."""

from msgspec.structs import replace

from hostler.ledger import claims, leases
from hostler.ledger.claims import bookings
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Amounts, Claim
from hostler.model.guests import Power
from hostler.model.leases import Booking, Eviction, LeaseKind, LeaseState, Terms
from hostler.model.servers import Task
from tests.support.manual import create_servers, finish_task

WAITS = Terms(kind=LeaseKind.BEST_EFFORT, duration=100.0, preemptible=True)


def submit_lease(cloud, count=2, terms=WAITS, **fields):
    return create_servers(cloud, terms=terms, min_count=count, max_count=count, **fields)[
        0
    ].lease_id


def get_lease(cloud, lease_id):
    return cloud.read(leases.get_many, [lease_id])[lease_id]


def servers_of(cloud, lease_id):
    return cloud.read(leases.servers_of, [get_lease(cloud, lease_id)])[lease_id]


def tasks_of(cloud, lease_id):
    return [server.task for server in servers_of(cloud, lease_id)]


def change_lease(cloud, lease_id, **fields):
    lease = replace(get_lease(cloud, lease_id), **fields)
    cloud.ledger.write(lambda tx: leases.save_progress(tx, [lease]))


def reserve_lease(cloud, lease_id):
    booked = [Booking(lease_id, 2000.0, None, _claim(s)) for s in servers_of(cloud, lease_id)]
    cloud.ledger.write(lambda tx: bookings.add(tx, booked))
    change_lease(cloud, lease_id, state=LeaseState.RESERVED, due_at=2000.0)


def start_lease(cloud, lease_id):
    """On host a. The servers of a suspended lease are woken."""
    lease, members = get_lease(cloud, lease_id), servers_of(cloud, lease_id)
    task = Task.WAKING if lease.state is LeaseState.SUSPENDED else Task.SPAWNING
    begun = {"host": "a", "task": task, "task_started_at": cloud.now, "task_sent_at": cloud.now}
    with cloud.ledger.transaction() as tx:
        claims.exchange(tx, [_claim(server) for server in members])
        save_states(tx, [replace(s, generation=s.generation + 1, **begun) for s in members])
    end = cloud.now + lease.time_left
    change_lease(cloud, lease_id, state=LeaseState.RUNNING, ends_at=end, due_at=end)
    return lease_id


def running_lease(cloud, **fields):
    lease_id = start_lease(cloud, submit_lease(cloud, **fields))
    finish_tasks(cloud, lease_id, Power.RUNNING)
    return lease_id


def preempt(cloud, lease_id, suspend=True, after=30, requeue=False):
    begin = cloud.now + after
    eviction = Eviction(begin_at=begin, done_by=begin + 5, suspend=suspend, requeue=requeue)
    change_lease(cloud, lease_id, eviction=eviction, due_at=begin)
    run_due(cloud, after)
    return lease_id


def suspended_lease(cloud):
    lease_id = preempt(cloud, running_lease(cloud))
    finish_tasks(cloud, lease_id, Power.SUSPENDED)
    return lease_id


def finish_tasks(cloud, lease_id, power):
    for server in servers_of(cloud, lease_id):
        if server.task:
            finish_task(cloud, server, power=power)
    run_due(cloud)


def run_due(cloud, after=0):
    cloud.now += after
    cloud.operations.leases.run_due()


def _claim(server):
    """With any disk that its saved memory takes."""
    claim = Claim(server.id, "a", server.spec.flavor.amounts)
    return replace(claim, amounts=claim.amounts + Amounts(disk_mb=server.extra_disk_mb or 0))
