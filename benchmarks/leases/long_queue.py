"""Plain boots while many leases wait for the same hosts, against the same cloud with no lease.

One lease holds just over half of each host's memory for a day. Those that wait want more than half
too, so the boots have room, and the head of the queue has a booking that they must respect.
The two clouds take turns, since a machine's speed drifts by more than the difference.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from random import Random

from benchmarks.clouds import add_member, admin_variables, loaded, local_cloud
from benchmarks.figures import CannotMeasure, Figure, Plan, at_least, at_most
from benchmarks.load import rows
from benchmarks.load.boots import CLIENTS
from benchmarks.load.session import Session
from hostler.cli.local.cloud import LocalCloud
from hostler.ledger import leases
from hostler.ledger.ledger import Ledger
from hostler.model.leases import LeaseState

_OVER_HALF_GIB = 129
_HOUR = 3600


def run(plan: Plan) -> Iterator[Figure]:
    hosts, projects, each = plan.size((50, 10, 1000), (3, 2, 5))
    waiting = projects * each
    setting = f" with {waiting:,} leases waiting"
    with (
        local_cloud(hosts) as plain,
        local_cloud(hosts) as cloud,
        closing(Ledger(cloud.conf.database.connection)) as ledger,
    ):
        _queue_up(cloud, hosts, projects, each)
        with loaded(plain) as plain_load, loaded(cloud) as load:
            for each_load in (plain_load, load):
                each_load.burst(plan.size(200, 2))
            for _ in range(plan.repeat):
                usual, burst = (one.burst(plan.size(2000, 20)) for one in (plain_load, load))
                yield Figure(f"{rows.RATE} with no lease", usual.rate, "")
                yield from rows.of_burst(burst, setting, failures=at_most(0))
                ratio = burst.rate / usual.rate
                yield Figure("That rate against no lease", ratio, "times", at_least(0.9))
        _require_waiting(ledger, waiting)


def _queue_up(cloud: LocalCloud, hosts: int, projects: int, each: int) -> None:
    random = Random(0)
    with closing(Session(admin_variables(cloud))) as admin:  # a member's size needs such a flavor
        largest = {"name": "largest", "vcpus": 1, "ram": 1024 * (_OVER_HALF_GIB + 32), "disk": 1}
        admin.call("POST", "/flavors", {"flavor": largest})
    for number in range(projects):
        with closing(Session(add_member(cloud, f"queue-{number}"))) as session:
            lease = partial(_lease, session.first_image())
            if number == 0:
                session.call("POST", "/leases", lease("now", hosts, _OVER_HALF_GIB, 24))
            bodies = [
                lease(
                    "best_effort", 1, _OVER_HALF_GIB + random.randrange(32), random.randint(1, 24)
                )
                for _ in range(each)
            ]
            session.call_all("POST", [("/leases", body) for body in bodies], CLIENTS)


def _lease(image: str, start: str, count: int, memory_gib: int, hours: int) -> object:
    resources = {"vcpus": 1, "memory_mb": 1024 * memory_gib, "disk_gb": 1}
    terms = {"start": start, "duration": hours * _HOUR, "count": count}
    return {
        "lease": {"name": "large", "image": image, "networks": [], "resources": resources, **terms}
    }


def _require_waiting(ledger: Ledger, expected: int) -> None:
    with ledger.read() as db:
        found = sum(x.state is LeaseState.QUEUED for x in leases.current(db, ledger.clock()))
    if found != expected:
        raise CannotMeasure(f"{expected} leases should be waiting, but {found} are")
