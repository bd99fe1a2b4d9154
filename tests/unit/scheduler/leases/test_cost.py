"""How a scheduler's work grows. It is counted in calls of functions, which no load can change."""

import sys
from functools import partial

from hostler.ledger import claims, hosts
from hostler.ledger.claims import bookings
from hostler.model.leases import LeaseState
from scheduler.leases import preemption
from tests.support import values
from tests.unit.scheduler.leases.steps import (
    accept_lease,
    bookings_of,
    end_lease,
    get_lease,
    serve_leases,
    submit_lease,
)
from tests.unit.scheduler.steps import add_hosts, boot_servers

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


def add_numbered_hosts(cloud, numbers):
    add_hosts(cloud, *(f"h{number:03}" for number in numbers), vcpus=64, memory_mb=10_000)


def test_each_further_victim_costs_no_more_than_those_before_it(cloud, monkeypatch):
    # The search for a perfect choice has a fixed budget, which would hide the growth.
    monkeypatch.setattr(preemption, "_MOST_TRIED_CLAIMS", 0)
    costs, size = [], 0
    for more in (2, 2, 8, 32):  # the first warms the caches
        add_numbered_hosts(cloud, range(size, size := size + more))
        for _ in range(10 * more):
            accept_lease(cloud, size=TENTH, preemptible=True)
        serve_leases(cloud)
        lease = accept_lease(cloud, 3600, 60, count=size, size=WHOLE)
        costs.append(calls_of(lambda: (serve_leases(cloud), serve_leases(cloud))))
        assert get_lease(cloud, lease).state is LeaseState.RESERVED
        end_lease(cloud, lease)
    assert (costs[3] - costs[2]) / 32 <= 1.25 * (costs[2] - costs[1]) / 8


def test_a_delete_costs_no_more_for_what_is_booked_on_other_hosts(cloud):
    costs, size = [], 0
    for more in (5, 45):
        add_numbered_hosts(cloud, range(size, size := size + more))
        booked = [
            submit_lease(cloud, 3600 * hour, 60, count=size, size=TENTH) for hour in range(1, 6)
        ]
        (server,) = boot_servers(cloud, cloud.placer)
        serve_leases(cloud)
        with cloud.ledger.transaction() as tx:
            claims.release(tx, [(server.id, server.host)])
        costs.append(calls_of(partial(serve_leases, cloud)))
        for lease in booked:
            end_lease(cloud, lease)
    assert costs[1] <= 1.5 * costs[0]


def test_only_the_servers_that_are_booked_on_a_disabled_host_move(cloud, monkeypatch):
    add_numbered_hosts(cloud, range(10))
    lease, written, add = submit_lease(cloud, 3600, 60, count=10, size=TENTH), [], bookings.add
    monkeypatch.setattr(bookings, "add", lambda tx, new: (written.extend(new), add(tx, new)))
    cloud.ledger.write(lambda tx: hosts.set_disabled(tx, "h003", True))
    serve_leases(cloud)
    assert (len(written), len(bookings_of(cloud, lease))) == (1, 10)
    assert ("h003", 3600) not in bookings_of(cloud, lease)
