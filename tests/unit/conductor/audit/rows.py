"""Rows that tests plant in a ledger, for the audit to find."""

from conductor.audit.report import audit
from hostler.ledger import claims, hosts, leases, quotas, schema, servers
from hostler.ledger.claims import bookings
from hostler.model.allocations import Amounts, Claim
from hostler.model.guests import Operation, Power
from hostler.model.leases import CLOSED, Booking, Lease, LeaseKind, LeaseState, Terms
from hostler.model.quotas import Usage
from hostler.model.servers import State
from tests.support import values

TIMEOUT = 600
SIZE = values.flavor(2, 1024, 1, ephemeral_gb=2, swap_mb=5)
DISK = Amounts(disk_mb=SIZE.amounts.disk_mb)


def cloud_for_audits(make_cloud, ledger=None):
    """It has the hosts a, b and c."""
    cloud = make_cloud(ledger, now=TIMEOUT)
    reports = dict.fromkeys("abc", ("agent", values.inventory()))
    cloud.ledger.write(lambda tx: hosts.report(tx, reports))
    return cloud


def add_server(cloud, state=State.ACTIVE, task=None, host="a", claim=..., guest=..., **fields):
    """Unless told otherwise, it has its claim and its guest on its host."""
    fields.setdefault("holds_quota", host is not None or state is State.BUILDING)
    server = values.server(SIZE, state=state, task=task, host=host, **fields)
    with cloud.ledger.transaction() as tx:
        servers.add(tx, [server])
        quotas.add_usage(tx, {server.owner: Usage().plus(SIZE, int(server.holds_quota))})
        for name in (host if claim is ... else claim) or "":
            claims.add(tx, [Claim(server.id, name, SIZE.amounts)])
    for name in (host if guest is ... else guest) or "":
        add_guest(cloud, server.id, name)
    return server.id


def add_guest(cloud, server_id, host):
    execute(
        cloud, schema.guests.insert().values(server_id=server_id, host=host, power=Power.RUNNING)
    )


def add_leftover(cloud, server_id, host):
    row = {"server_id": server_id, "host": host, "generation": 2, "request_id": "req"}
    execute(cloud, schema.leftovers.insert().values(**row, verb=Operation.DESTROY))


def change_host(cloud, name, **columns):
    execute(cloud, schema.hosts.update().where(schema.hosts.c.name == name).values(columns))


def execute(cloud, statement):
    cloud.ledger.write(lambda tx: tx.execute(statement))


def find_violations(cloud):
    report = audit(cloud.ledger, cloud.conf, TIMEOUT)
    assert report.clean == (not report.violations)
    return report.violations


def audit_codes(cloud):
    return [each.code for each in find_violations(cloud)]


def add_lease(cloud, state, **fields):
    state, spec = LeaseState(state), values.server(SIZE).spec
    usual = {"created_at": TIMEOUT, "closed_at": TIMEOUT if state in CLOSED else None}
    names = dict.fromkeys(("project_id", "user_id", "name", "reservation_id"), "x")
    lease = Lease(
        id=values.new_id(), spec=spec, state=state, updated_at=0, **names | usual | fields
    )
    cloud.ledger.write(lambda tx: leases.add(tx, [lease]))
    return lease.id


def add_waiting(cloud, lease_id, **fields):
    return add_server(cloud, State.BUILDING, host=None, lease_id=lease_id, **fields)


def add_running(cloud, lease_id, **fields):
    return add_server(cloud, lease_id=lease_id, **fields)


def add_suspended(cloud, lease_id, power="suspended", task=None):
    id_ = add_server(cloud, State.SUSPENDED, task, lease_id=lease_id)
    cloud.ledger.write(lambda tx: claims.exchange(tx, [Claim(id_, "a", DISK)]))
    execute(
        cloud, schema.guests.update().where(schema.guests.c.server_id == id_).values(power=power)
    )
    return id_


def add_booking(cloud, lease_id, server_id, start=1000, end=2000, amounts=SIZE.amounts, fit=None):
    booking = Booking(lease_id, start, end, Claim(server_id, "a", amounts, fit))
    cloud.ledger.write(lambda tx: bookings.add(tx, [booking]))


def add_reservation(cloud, start, end, group_id=None, fit=None, **fields):
    terms = Terms(kind=LeaseKind.RESERVATION, start=start, duration=end - start)
    lease_id = add_lease(cloud, "reserved", terms=terms, **fields)
    add_booking(
        cloud, lease_id, add_waiting(cloud, lease_id, group_id=group_id), start, end, fit=fit
    )


def shrink_host(cloud, **capacity):
    """Returns the other violations from then on."""
    change_host(cloud, "a", **{f"capacity_{name}": size for name, size in capacity.items()})
    return lambda: [code for code in audit_codes(cloud) if code != "host-capacity-wrong"]
