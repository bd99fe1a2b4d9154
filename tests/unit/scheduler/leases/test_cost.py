"""How a scheduler's work grows. It is counted in calls of functions, which no load can change."""

import sys

from hostler.ledger import bookings, hosts
from hostler.model.leases import LeaseState
from tests.support import values

TENTH, WHOLE = values.flavor(memory_mb=1000), values.flavor(memory_mb=10_000)


def calls_of(work):
    count = 0

    def note(_frame, event, _argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def add_hosts(site, numbers):
    site.add_hosts(*(f"h{number:03}" for number in numbers), vcpus=64, memory_mb=10_000)


def test_a_preemption_ten_times_as_large_costs_about_ten_times_as_much(site, office):
    costs, size = [], 0
    for more in (4, 36):
        add_hosts(site, range(size, size := size + more))
        for _ in range(10 * more):
            office.accept(size=TENTH, preemptible=True)
        office.serve()
        lease = office.accept(3600, 60, count=size // 2, size=WHOLE)
        costs.append(calls_of(lambda: (office.serve(), office.serve())))
        assert office.get(lease).state is LeaseState.RESERVED
        office.end(lease)
    assert costs[1] <= 15 * costs[0]


def test_a_change_to_one_host_costs_no_more_for_bookings_on_others(site, office):
    costs, size = [], 0
    for more in (5, 45):
        add_hosts(site, range(size, size := size + more))
        booked = [office.submit(3600 * hour, 60, count=size, size=TENTH) for hour in range(1, 6)]
        office.serve()
        site.boot(office.placer)
        costs.append(calls_of(office.serve))
        for lease in booked:
            office.end(lease)
    assert costs[1] <= 1.5 * costs[0]


def test_only_the_servers_that_are_booked_on_a_disabled_host_move(site, office, monkeypatch):
    add_hosts(site, range(10))
    lease, written, add = office.submit(3600, 60, count=10, size=TENTH), [], bookings.add
    monkeypatch.setattr(bookings, "add", lambda tx, new: (written.extend(new), add(tx, new)))
    site.ledger.write(lambda tx: hosts.set_disabled(tx, "h003", True))
    office.serve()
    assert (len(written), len(office.booked(lease))) == (1, 10)
    assert ("h003", 3600) not in office.booked(lease)
