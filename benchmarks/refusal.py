"""How long a refusal holds the revision counter on a large fleet, and how much it stores.

python -m benchmarks.refusal [--hosts 10000] [--connection URL]
"""

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from random import Random

import msgspec

from benchmarks.smt_hosts import two_cell_host
from hostler.conf import defaults
from hostler.ledger import hosts, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.ledger.servers import placements
from hostler.ledger.session import Transaction
from hostler.model.flavors import Flavor
from hostler.model.hosts import Inventory
from hostler.model.ids import time_ordered_id
from hostler.model.images import Image
from hostler.model.servers import Server, Spec
from hostler.model.specs import needs_of
from hostler.runtime.green import GC_THRESHOLD
from scheduler.placement.placer import Placer
from scheduler.placement.scoring import load_rules

ROUNDS = 15
PINNED = {"hw:cpu_policy": "dedicated", "hw:cpu_thread_policy": "require"}
# Each case's vCPUs, extra specs, creates in one batch, and servers in each create.
CASES: dict[str, tuple[int, dict[str, str], int, int]] = {
    "too many vCPUs": (500, {}, 1, 1),
    "no pool of 2 MiB pages": (8, PINNED | {"hw:mem_page_size": "2MB"}, 1, 1),
    "too few dedicated CPUs in a cell": (40, PINNED, 1, 1),
    "one create of 1,000 servers": (500, {}, 1, 1000),
    "200 creates at once": (8, PINNED | {"hw:mem_page_size": "2MB"}, 200, 1),
}


class TimedLedger(Ledger):
    """Notes how long each transaction holds the write lock, its commit included."""

    def __init__(self, connection: str) -> None:
        super().__init__(connection)
        self.holds: list[float] = []
        self.work: list[float] = []  # in CPU time, which a busy machine stretches less

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with super().transaction() as tx:
            began, worked = time.perf_counter(), time.process_time()
            yield tx
        self.work.append(time.process_time() - worked)
        self.holds.append(time.perf_counter() - began)


def inventory(number: int) -> Inventory:
    """Memory differs from host to host, as it does on real ones."""
    return two_cell_host(small_pages=8_000_000 + 256 * number, huge_pages=64, disk_gb=1000)


def create(rng: Random, vcpus: int, specs: dict[str, str], count: int) -> list[Server]:
    flavor = Flavor(id="f", name="f", vcpus=vcpus, memory_mb=16384, root_gb=1, extra_specs=specs)
    image, now = Image(id="image", name=None), time.time()
    spec = Spec(flavor=flavor, image=image, needs=needs_of(flavor, image))
    ids = [time_ordered_id(now, rng.getrandbits(62)) for _ in range(count)]
    return [
        Server(
            id=server_id,
            project_id="project",
            user_id="user",
            name="server",
            hostname="server",
            spec=spec,
            reservation_id=f"r-{ids[0]}",
            min_count=count,
            request_id="req",
            created_at=now,
            updated_at=now,
        )
        for server_id in ids
    ]


def measure(ledger: TimedLedger, host_count: int) -> None:
    rng, conf = Random(0), defaults()
    with ledger.transaction() as tx:
        hosts.report(tx, {f"host-{n}": ("agent", inventory(n)) for n in range(host_count)})
    placer = Placer(conf, ledger, load_rules(conf), rng)
    placer.fleet_cache.follow()
    gc.freeze()  # as a service does once it has started
    gc.set_threshold(*GC_THRESHOLD)
    print(f"{host_count} hosts, {ROUNDS} rounds. Each round counts its longest hold.")
    print(f"{'':34}  median hold  longest hold   most CPU  to the end   stored")
    for name, (vcpus, specs, creates, count) in CASES.items():
        holds, work, totals = [], [], []
        for _ in range(ROUNDS):
            new = [server for _ in range(creates) for server in create(rng, vcpus, specs, count)]
            with ledger.transaction() as tx:
                servers.add(tx, new)
            ledger.holds.clear()
            ledger.work.clear()
            began, waiting = time.perf_counter(), {server.id for server in new}
            while waiting:
                waiting.difference_update(*placer.place([list(waiting)]))
            totals.append(time.perf_counter() - began)
            holds.append(max(ledger.holds))
            work.append(max(ledger.work))
        with ledger.read() as db:
            stored = placements.explanation_of(db, servers.get_many(db, [new[0].id])[new[0].id])
        assert stored is not None and stored.refusal is not None
        print(
            f"{name:34}{1000 * statistics.median(holds):10.1f} ms{1000 * max(holds):11.1f} ms"
            f"{1000 * max(work):8.1f} ms"
            f"{1000 * statistics.median(totals):9.0f} ms{len(msgspec.json.encode(stored)):7} B"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--connection", help="an empty database (default: a temporary SQLite one)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        connection = args.connection or f"sqlite:///{folder}/ledger.db"
        migrate.upgrade(connection)
        with closing(TimedLedger(connection)) as ledger:
            measure(ledger, args.hosts)


if __name__ == "__main__":
    main()
