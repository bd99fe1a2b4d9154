import pytest
from msgspec.structs import replace

from hostler.ledger import claims, leases, schema
from hostler.ledger.claims import bookings
from hostler.model.allocations import Amounts, Claim
from hostler.model.leases import CLOSED, Booking, Eviction, Lease, LeaseKind, LeaseState, Terms
from hostler.model.servers import Fault, State, Task
from hostler.model.topology import CellFit, Fit
from tests.support import values
from tests.unit.conductor.audit.books import SIZE, TIMEOUT, Books

NOW, LONG_AGO = TIMEOUT, -1
DISK = Amounts(disk_mb=SIZE.amounts.disk_mb)
AT_RISK = Fault(message="Its host failed.", at=0)


class LeaseBooks(Books):
    def lease(self, state, **fields):
        state, spec = LeaseState(state), values.server(SIZE).spec
        usual = {"created_at": NOW, "closed_at": NOW if state in CLOSED else None}
        names = dict.fromkeys(("project_id", "user_id", "name", "reservation_id"), "x")
        lease = Lease(
            id=values.new_id(), spec=spec, state=state, updated_at=0, **names | usual | fields
        )
        self.ledger.write(lambda tx: leases.add(tx, [lease]))
        return lease.id

    def waiting(self, lease_id, **fields):
        return self.server(State.BUILDING, host=None, lease_id=lease_id, **fields)

    def running(self, lease_id, **fields):
        return self.server(lease_id=lease_id, **fields)

    def suspended(self, lease_id, power="suspended", task=None):
        id_ = self.server(State.SUSPENDED, task, lease_id=lease_id)
        self.ledger.write(lambda tx: claims.exchange(tx, [Claim(id_, "a", DISK)]))
        self.run(schema.guests.update().where(schema.guests.c.server_id == id_).values(power=power))
        return id_

    def book(self, lease_id, server_id, start=1000, end=2000, amounts=SIZE.amounts, fit=None):
        booking = Booking(lease_id, start, end, Claim(server_id, "a", amounts, fit))
        self.ledger.write(lambda tx: bookings.add(tx, [booking]))

    def reserve(self, start, end, group_id=None, fit=None, **fields):
        terms = Terms(kind=LeaseKind.RESERVATION, start=start, duration=end - start)
        lease_id = self.lease("reserved", terms=terms, **fields)
        self.book(lease_id, self.waiting(lease_id, group_id=group_id), start, end, fit=fit)

    def shrink(self, **capacity):
        """Returns the other violations from then on."""
        self.change_host("a", **{f"capacity_{name}": size for name, size in capacity.items()})
        return lambda: [code for code in self.codes() if code != "host-capacity-wrong"]


@pytest.fixture
def books(ledger):
    return LeaseBooks(ledger)


def test_leases_in_every_state_are_clean(any_ledger):
    books = LeaseBooks(any_ledger)
    books.waiting(books.lease("pending"))
    books.waiting(books.lease("queued", created_at=LONG_AGO))
    books.reserve(1000, 2000)
    books.running(books.lease("running", ends_at=NOW))
    vacating = books.lease("vacating", count=2)
    books.suspended(vacating)
    books.running(vacating, task=Task.SUSPENDING)
    head = books.lease("suspended")
    books.book(head, books.suspended(head), amounts=replace(SIZE.amounts, disk_mb=0))
    books.waiting(books.lease("cancelled", due_at=NOW))
    books.suspended(books.lease("ended"), task=Task.DELETING)
    books.server(State.ERROR, host=None, lease_id=books.lease("refused"))
    assert books.violations() == []


@pytest.mark.parametrize(
    ("state", "members", "codes"),
    [
        ("queued", "waiting running", ["lease-split"]),
        ("suspended", "suspended running", ["lease-split"]),
        ("running", "running suspended", ["lease-split"]),
        ("running", "running waiting", ["build-stranded"]),
        ("running", "running", ["lease-split"]),
        ("running", "running running running", ["lease-split"]),
        ("ended", "running", ["lease-split"]),
    ],
)
def test_a_lease_of_two_has_both_or_neither(books, state, members, codes):
    lease_id = books.lease(state, count=2)
    for kind in members.split():
        getattr(books, kind)(lease_id)
    assert books.codes() == codes


def test_a_suspended_server_claims_its_disk_and_its_guest_does_not_run(books):
    books.suspended(books.lease("suspended"), power="running")
    assert books.codes() == ["suspended-guest-runs"]
    books.run(schema.guests.update().values(power="off"))
    assert books.codes() == []
    whole = books.server(State.SUSPENDED, lease_id=books.lease("suspended"))
    waking = books.suspended(books.lease("running"), task=Task.WAKING)
    found = [each.servers for each in books.violations() if each.code.startswith("claim-differs")]
    assert sorted(found) == sorted([[whole], [waking]])


def evicted(done_by, suspend=False):
    return {
        "eviction": Eviction(begin_at=900, done_by=done_by, suspend=suspend, requeue=not suspend)
    }


@pytest.mark.parametrize(
    ("scarce", "running", "fits"),
    [
        ("memory_mb", {}, False),
        ("cpu_milli", {"ends_at": 1001}, False),
        ("memory_mb", {"ends_at": 1000}, True),
        ("memory_mb", evicted(1001), False),
        ("memory_mb", evicted(1000, suspend=True), True),
        ("disk_mb", evicted(1000, suspend=True), False),
        ("disk_mb", evicted(1000), True),
    ],
)
def test_a_claim_must_have_ended_when_a_booking_needs_its_room(books, scarce, running, fits):
    books.running(books.lease("running", **running))
    books.reserve(1000, 2000)
    codes = books.shrink(**{scarce: getattr(SIZE.amounts, scarce)})
    assert codes() == ([] if fits else ["future-overcommitted"])


def test_bookings_may_follow_each_other_and_overlap_only_at_risk(books):
    codes = books.shrink(memory_mb=SIZE.memory_mb)
    books.reserve(1000, 2000)
    books.reserve(2000, 3000)
    books.reserve(1500, 2500, fault=AT_RISK)
    assert codes() == []
    books.reserve(2999, 4000)
    assert codes() == ["future-overcommitted"]
    assert books.violations()[0].message == (
        "In 2399 s, with what is booked: Claims on a add up to 2048 MiB of memory, "
        "and its capacity is 1024."
    )


def test_bookings_share_no_pin_and_keep_their_groups_policy(books):
    fit = Fit(cells=(CellFit(0, (0,), 1024, pins=((0, 1),)),), page_kib=4)
    group_id = books.group("anti-affinity")
    books.server(group_id=group_id)
    books.reserve(1000, 2000, fit=fit, group_id=group_id)
    books.reserve(1500, 2500, fit=fit)
    found = {each.code: each.message for each in books.violations()}
    assert "CPU 1 of a is held 2 times" in found["future-overcommitted"]
    assert "claims and bookings number 2 on a" in found["anti-affinity-broken"]
    assert "books 1 NUMA cell" in found["claim-differs-from-flavor"]


def test_every_booking_has_a_waiting_server_and_every_reserved_server_a_booking(books):
    running, queued = books.lease("running"), books.lease("queued")
    books.book(running, books.running(running))
    books.waiting(queued)
    books.book(queued, values.new_id())
    books.book(values.new_id(), values.new_id())
    books.waiting(books.lease("reserved"))
    books.waiting(books.lease("reserved", fault=AT_RISK))
    assert books.codes() == ["booking-leaked"] * 3 + ["booking-missing"]


@pytest.mark.parametrize("late", [False, True])
def test_each_kind_of_lateness_is_named(books, late):
    then = LONG_AGO if late else 0
    books.waiting(books.lease("pending", created_at=then))
    books.waiting(books.lease("queued", due_at=then))
    books.reserve(then, 2000)
    books.reserve(then - 10, then, fault=AT_RISK)
    books.running(books.lease("running", ends_at=then))
    eviction = Eviction(begin_at=then, done_by=then, suspend=True)
    books.running(books.lease("running", eviction=eviction))
    books.running(books.lease("vacating", eviction=eviction))
    books.running(books.lease("ended", due_at=then))
    assert books.codes() == ["lease-overdue"] * 8 * late
