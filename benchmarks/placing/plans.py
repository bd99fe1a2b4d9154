"""A drain, a rebalance and headroom at 10,000 hosts, and the placements that run beside them."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from benchmarks import timed_scheduler
from benchmarks.figures import CannotMeasure, Figure, Plan
from benchmarks.placing import ledgers, rates
from benchmarks.placing.creates import Creates, trace_mix
from benchmarks.placing.largest import PATIENCE_SECONDS, scheduler_process
from hostler.ledger.ledger import Ledger
from hostler.model.hosts import Inventory
from hostler.model.plans import Goal, Headroom, PlanRequest, Proposal
from hostler.rpc.scheduler import SchedulerClient

BUDGET = 50
_BETWEEN_BOOTS = 0.02

Ask = Callable[[], Proposal | Headroom]


def run(plan: Plan) -> Iterator[Figure]:
    hosts, creates = plan.size(10_000, 120), Creates(trace_mix())
    with (
        ledgers.sqlite() as url,
        ledgers.fleet(url, hosts, _host, rates.SERVERS_ON_A_HOST) as ledger,
        tempfile.NamedTemporaryFile(prefix="hostler-") as notes,
        scheduler_process(url, (timed_scheduler.__name__, notes.name)) as (_, bus),
    ):
        client = SchedulerClient(bus, PATIENCE_SECONDS)
        asks: dict[str, Ask] = {
            "drain": partial(client.propose, PlanRequest(goal=Goal.DRAIN, host="host-000001")),
            "spread": partial(client.propose, PlanRequest(goal=Goal.SPREAD, budget=BUDGET)),
            "pack": partial(client.propose, PlanRequest(goal=Goal.PACK, budget=BUDGET)),
            "headroom": client.headroom,
        }
        boot, holds = partial(_boot, ledger, creates, client), partial(_holds, Path(notes.name))
        for _ in range(plan.size(300, 3)):  # so that groups have members, and caches are warm
            boot(0.0)
        for _ in range(plan.repeat):
            began = time.monotonic()
            waits = [boot() for _ in range(plan.size(100, 3))]
            yield from _waits("with no plan", waits, holds(began))
            for name, ask in asks.items():
                began = time.monotonic()
                yield from _timed(f"{name} at {hosts:,} hosts", ask)
                held = 1000 * sum(holds(began))  # by a heartbeat, if one falls due
                yield Figure(f"Write lock held in all during {name} alone", held, "ms")
                began = time.monotonic()
                with ThreadPoolExecutor(1) as pool:
                    beside = pool.submit(list, _timed(f"{name} beside boots", ask))
                    waits = [boot()]
                    while not beside.done():
                        waits.append(boot())
                yield from beside.result()
                yield from _waits(f"beside {name}", waits, holds(began))


def _host(number: int) -> Inventory:
    """Small enough for ten servers to be a load, and large enough for the ten largest of a host."""
    return replace(ledgers.plain_host(number), memory_mb=(393_216, 458_752, 524_288)[number % 3])


def _timed(case: str, ask: Ask) -> Iterator[Figure]:
    began = time.perf_counter()
    answer = ask()
    yield Figure(f"Time of {case}", time.perf_counter() - began, "s")
    if isinstance(answer, Headroom):
        margins = answer.hosts, answer.racks
        share = sum(each.checked for each in margins) / sum(each.total for each in margins)
        yield Figure(f"Hosts and racks checked by {case}", 100 * share, "%")
    elif answer.moves:
        yield Figure(f"Moves of {case}", len(answer.moves), "moves")
    else:
        raise CannotMeasure(f"{case} proposed no move")


def _boot(
    ledger: Ledger, creates: Creates, client: SchedulerClient, rest: float = _BETWEEN_BOOTS
) -> float:
    """The seconds that one server waits for its host."""
    waiting = ledgers.accept(ledger, creates, 1)
    began = time.perf_counter()
    while not client.place(waiting):
        pass
    took = time.perf_counter() - began
    rates.require_placed(ledger, waiting)
    time.sleep(rest)
    return took


def _holds(notes: Path, since: float) -> list[float]:
    turns = (map(float, line.split()) for line in notes.read_text().splitlines())
    return [seconds for ended, seconds in turns if ended >= since]


def _waits(case: str, seconds: list[float], holds: list[float]) -> Iterator[Figure]:
    yield Figure(f"Longest hold of the write lock {case}", 1000 * max(holds), "ms")
    yield Figure(f"A placement {case}, median", 1000 * statistics.median(seconds), "ms")
    yield Figure(f"A placement {case}, longest", 1000 * max(seconds), "ms")
