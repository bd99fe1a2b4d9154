"""Seeded workloads. `play` holds each to the promises; HOSTLER_TEST_LEASE_SEEDS=N tries more."""

import os
from itertools import combinations
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.leases.replay import Replay
from hostler.ledger import servers
from hostler.ledger.claims import bookings
from hostler.model.allocations import Amounts
from hostler.model.leases import LeaseState
from hostler.model.servers import State
from tests.unit.lease_replay.requests import SLOT, immediate, queued, reserved


def seeds(usual):
    return pytest.mark.parametrize(
        "seed", range(int(os.environ.get("HOSTLER_TEST_LEASE_SEEDS", usual)))
    )


def _fleet(random):
    return [
        Amounts(
            1000 * random.randint(2, 3), 1000 * random.randint(2, 4), 1024 * random.choice((3, 50))
        )
        for _ in range(random.randint(2, 3))
    ]


def _size(random):
    return Amounts(random.choice((400, 1000, 2000)), random.choice((500, 1000, 2000)), 1024)


def _slots(count):
    return Amounts(1000 * count, 1000 * count)


def _any_request(random, name):
    # Round times make events meet at one instant.
    at, duration = 50 * random.randrange(12), 100 * random.randint(1, 8)
    count = random.choice((1, 1, 2, 3))
    fields = {
        "size": _size(random),
        "project": random.choice("abc"),
        "real_duration": random.choice((None, None, duration / 2)),
    }
    kind = random.choice((queued, queued, queued, reserved, reserved, immediate))
    if kind is reserved:
        return reserved(name, count, at + random.choice((1, 5, 100, 300)), duration, at, **fields)
    return kind(name, count, duration, at, preemptible=random.random() < 0.6, **fields)


@seeds(6)
def test_no_instant_is_overcommitted_no_reservation_is_late_and_every_lease_is_served(play, seed):
    random = Random(seed)
    requests = [_any_request(random, f"lease-{number}") for number in range(12)]
    preemption = ("suspend", "requeue", "suspend", "off", "suspend")[seed % 5]

    histories = play(_fleet(random), requests, preemption=preemption, backfill=seed % 4 != 3)

    assert any(history.runs for history in histories.values())


@seeds(2)
def test_a_plain_boot_never_takes_booked_room(new_cloud, seed):
    random = Random(seed)
    cloud = new_cloud([_slots(2)] * 2)
    count = random.randint(1, 3)
    [server, *_] = cloud.submit(reserved("booked", count, start=500, duration=100))

    booted = [cloud.boot(immediate("plain", 1, None))[0].id for _ in range(4)]
    cloud.advance(500)

    with cloud.ledger.read() as db:
        states = [each.state for each in servers.get_many(db, booted).values()]
    assert states.count(State.ACTIVE) == 4 - count
    assert cloud.agent.stints[server.id][0].began == 500


@seeds(3)
@pytest.mark.parametrize("stream", ["own", "others"])
def test_a_wide_lease_is_not_starved_by_a_stream_of_narrow_ones(play, seed, stream):
    """The stream overlaps itself until past 1200, so the fleet never empties by chance."""
    random = Random(seed)
    narrow = [
        queued(
            f"narrow-{number}",
            1,
            random.randint(120, 190),
            at=100 * number,
            preemptible=random.random() < 0.5,
            project="wide" if stream == "own" else f"new-{number}",
        )
        for number in range(12)
    ]
    wide = queued("wide", 3, 50, at=random.randint(1, 99), project="wide")

    histories = play([SLOT] * 3, [*narrow, wide])

    assert histories["wide"].runs[0][0] == narrow[0].terms.duration


@seeds(2)
def test_a_project_with_a_large_share_is_served_once_it_is_overdue(play, seed):
    """Another project always has a lease waiting, and holds nothing when the host is free."""
    random = Random(seed)
    overdue_after = random.randint(200, 400)
    resident = queued("resident", 2, 5000, project="large")
    stream = [queued(f"s-{n}", 1, 100, at=50 * max(0, n - 1), project="small") for n in range(9)]
    patient = queued("patient", 1, 100, at=10, project="large")

    histories = play([SLOT] * 3, [resident, *stream, patient], overdue_after=overdue_after)

    # The head of that moment keeps its slot, so two more leases may have to end.
    assert histories["patient"].wait <= overdue_after + 200


@seeds(3)
def test_later_arrivals_never_delay_the_heads_slot(new_cloud, seed):
    random = Random(seed)
    cloud, promised = new_cloud([_slots(2)] * 2), {}
    requests = [
        queued(
            f"lease-{number}",
            random.choice((1, 1, 2, 4)),
            50 * random.randint(1, 8),
            at=10 * number,
            preemptible=random.random() < 0.5,
            real_duration=random.choice((None, 40)),
        )
        for number in range(10)
    ]

    def note_slot():
        waiting = [x for x in cloud.open_leases() if x.state is LeaseState.QUEUED]
        if head := min(waiting, key=lambda lease: lease.created_at, default=None):
            with cloud.ledger.read() as db:
                booked = bookings.of_leases(db, [head.id])
            assert booked, "the head has no slot"
            promised[head.id] = min(booked[0].starts_at, promised.get(head.id, float("inf")))

    histories = Replay(cloud, note_slot).run(requests)

    started = {history.lease.id: history.runs[0][0] for history in histories}
    assert promised
    assert all(started[lease_id] <= slot for lease_id, slot in promised.items())


@seeds(6)
def test_a_reservation_preempts_as_few_leases_as_will_do(play, seed):
    random = Random(seed)
    fleet = [_slots(4)] * 3
    running = [
        immediate(
            f"lease-{number}",
            random.choice((1, 1, 2, 3)),
            1000,
            at=number,
            preemptible=random.random() < 0.85,
            size=_slots(random.choice((1, 1, 2))),
        )
        for number in range(7)
    ]
    wanted = reserved(
        "wanted", random.randint(1, 3), 500, 100, at=50, size=_slots(random.randint(2, 4))
    )

    histories = play(fleet, [*running, wanted])

    booked = histories.pop("wanted")
    placed = [history for history in histories.values() if history.runs]
    fewest = _fewest_victims(placed, wanted, ["host-1", "host-2", "host-3"])
    assert bool(booked.runs) == (fewest is not None)
    assert sum(history.lease.preemptions > 0 for history in placed) == (fewest or 0)


def _fewest_victims(placed, wanted, hosts):
    preemptible = [history for history in placed if history.request.terms.preemptible]
    for count in range(len(preemptible) + 1):
        for victims in combinations(preemptible, count):
            free = dict.fromkeys(hosts, 4000)
            for history in placed:
                for stints in history.stints if history not in victims else ():
                    free[stints[0].host] -= history.request.size.cpu_milli
            if sum(room // wanted.size.cpu_milli for room in free.values()) >= wanted.count:
                return count
    return None


@seeds(3)
def test_projects_share_by_weight_whatever_their_order_of_arrival(play, seed):
    random = Random(seed)
    heavy, light = random.choice([(2, 1), (5, 1), (4, 2)])
    each = 6 // (heavy + light)
    waiting = [queued(f"{p}-{n}", 1, 100, project=p) for p in ("light", "heavy") for n in range(6)]
    if seed:
        random.shuffle(waiting)
    waiting = [replace(request, arrival=1 + n) for n, request in enumerate(waiting)]
    weights = {"heavy": heavy, "light": light}

    histories = play([_slots(3)] * 2, [queued("full", 6, 100), *waiting], project_weights=weights)

    first = [h.request.project for h in histories.values() if h.runs[0][0] == 100]
    assert (first.count("heavy"), first.count("light")) == (heavy * each, light * each)


def test_a_share_is_that_of_the_dominant_resource(play):
    """Of 9 CPUs and 18 GB, three of (1, 4) and two of (3, 1) each come to two thirds."""
    sizes = {"memory": Amounts(1000, 4000), "cpu": Amounts(3000, 1000)}
    waiting = [
        queued(f"{p}-{n}", 1, 100, 1, size=sizes[p], project=p) for p in sizes for n in range(4)
    ]
    host = Amounts(9000, 18_000)

    histories = play([host], [queued("full", 1, 100, size=host), *waiting])

    first = [h.request.project for h in histories.values() if h.runs[0][0] == 100]
    assert (first.count("memory"), first.count("cpu")) == (3, 2)
