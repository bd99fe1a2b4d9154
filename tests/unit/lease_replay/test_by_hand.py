"""Small workloads on four hosts of one slot. Every time here was worked out from the rules."""

import pytest

from tests.unit.lease_replay.requests import SLOT, immediate, queued, reserved

FOUR = [SLOT] * 4
VICTIM = queued("victim", 1, 1000, preemptible=True)
WHOLE = reserved("whole", 4, start=400, duration=200, at=100)
# `wide` is the head from 10, and has all four hosts from 1000. `short` fits before that, and
# `long` does not.
BLOCKED = [
    queued("first", 1, 1000),
    queued("wide", 4, 100, at=10),
    queued("long", 1, 981, at=20),
    queued("short", 3, 970, at=30),
]

CASES = {
    "equal leases run in order of arrival": (
        [queued(name, 4, 100) for name in "abcdef"],
        {},
        {name: [(100 * n, 100 * n + 100)] for n, name in enumerate("abcdef")},
    ),
    "a lease runs ahead only if it ends before the head's slot": (
        BLOCKED,
        {},
        {
            "first": [(0, 1000)],
            "wide": [(1000, 1100)],
            "long": [(1100, 2081)],
            "short": [(30, 1000)],
        },
    ),
    "without backfilling the head stops the queue": (
        BLOCKED,
        {"backfill": False},
        {
            "first": [(0, 1000)],
            "wide": [(1000, 1100)],
            "long": [(1100, 2081)],
            "short": [(1100, 2070)],
        },
    ),
    "an early end brings the head's slot forward": (
        [queued("first", 1, 1000, real_duration=300), queued("wide", 4, 100, at=10)],
        {},
        {"first": [(0, 300)], "wide": [(300, 400)]},
    ),
    # Saving takes 1000 / 200 = 5 s and the margin is 2 s, so it stops at 393 with 607 s to go.
    "a suspended lease runs the rest of its time": (
        [VICTIM, WHOLE],
        {},
        {"victim": [(0, 393), (600, 1207)], "whole": [(400, 600)]},
    ),
    "time spent suspended does not count towards an early end": (
        [queued("victim", 1, 1000, preemptible=True, real_duration=500), WHOLE],
        {},
        {"victim": [(0, 393), (600, 707)], "whole": [(400, 600)]},
    ),
    "a requeued lease starts afresh": (
        [VICTIM, WHOLE],
        {"preemption": "requeue"},
        {"victim": [(0, 398), (600, 1600)], "whole": [(400, 600)]},
    ),
    "a lease is shut down at once if there is no time to suspend it": (
        [VICTIM, reserved("whole", 4, start=400, duration=200, at=396)],
        {},
        {"victim": [(0, 396), (600, 1204)], "whole": [(400, 600)]},
    ),
    "without preemption the reservation is refused": (
        [VICTIM, WHOLE],
        {"preemption": "off"},
        {"victim": [(0, 1000)], "whole": []},
    ),
    "a lease that is not preemptible is safe": (
        [queued("safe", 1, 1000), WHOLE],
        {},
        {"safe": [(0, 1000)], "whole": []},
    ),
    "the newer of two victims goes": (
        [
            queued("old", 2, 1000, preemptible=True),
            queued("new", 2, 1000, at=10, preemptible=True),
            reserved("half", 2, start=400, duration=200, at=100),
        ],
        {},
        {"old": [(0, 1000)], "new": [(10, 393), (600, 1217)], "half": [(400, 600)]},
    ),
    # `gap` has the hosts of `late` until 300. It does not move to those that `early` frees at 620.
    "a lease uses the gap before a reservation, and wakes on its own hosts": (
        [
            reserved("early", 2, start=20, duration=600),
            reserved("late", 2, start=300, duration=600),
            queued("gap", 2, 600, preemptible=True),
        ],
        {},
        {"early": [(20, 620)], "late": [(300, 900)], "gap": [(0, 293), (900, 1207)]},
    ),
    "later leases keep off a reservation's room": (
        [
            WHOLE,
            immediate("no", 1, 201, at=200),
            immediate("yes", 1, 200, at=200),
            queued("waits", 1, 201, at=200),
        ],
        {},
        {"whole": [(400, 600)], "no": [], "yes": [(200, 400)], "waits": [(600, 801)]},
    ),
    "one that can never fit is refused and holds up nobody": (
        [queued("huge", 5, 100), queued("next", 4, 100)],
        {"backfill": False},
        {"huge": [], "next": [(0, 100)]},
    ),
}


@pytest.mark.parametrize(("requests", "options", "runs"), CASES.values(), ids=CASES)
def test_when_each_lease_runs(play, requests, options, runs):
    histories = play(FOUR, requests, **options)

    assert {name: history.runs for name, history in histories.items()} == runs
