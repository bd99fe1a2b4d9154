"""What reports of usage cost with 500,000 records, against 1,000, and with many servers running.

The records are those of ten projects' servers, which each ran for ten minutes of one month.
Requests go through the whole API on SQLite, but no socket. Costs are CPU time.
"""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.api import cpu_ms, in_turn
from benchmarks.figures import Figure, Plan, at_most
from benchmarks.stored_servers import Store
from hostler.ledger import schema, usage
from hostler.model.ids import time_ordered_id
from hostler.model.text.times import iso_time
from hostler.model.usage import Holding, Period, bounds_of, month_of
from hostler.runtime.green import GC_THRESHOLD

PROJECTS = 10
_COMPUTE = "/compute/v2.1"
_MONTH = "2020-01"
_START, _END = bounds_of(_MONTH)
_HOLDING = Holding("small", {"instances": 1, "vcpus": 2, "memory_mb": 4096, "disk_gb": 20})
_AT_ONCE = 10_000


def _period(number: int, count: int) -> Period:
    at = _START + (_END - _START - 600) * number / count
    server_id, project_id = time_ordered_id(at, number), f"{number % PROJECTS:032x}"
    return Period(server_id, project_id, f"ci-{number}", _HOLDING, at, at + 600)


def _fill(store: Store, count: int) -> None:
    for first in range(0, count, _AT_ONCE):
        with store.ledger.transaction() as tx:
            usage.record(tx, [_period(n, count) for n in range(count)[first : first + _AT_ONCE]])


def _page(store: Store, start: float, limit: int, marker: str = "") -> None:
    query = f"start={iso_time(start)}&end={iso_time(_END)}&detailed=1&limit={limit}{marker}"
    store.get(store.admin, f"{_COMPUTE}/os-simple-tenant-usage?{query}", b'"instance_id"', limit)


def _cases(page: int) -> dict[str, Callable[[Store, int], object]]:
    def deep(count: int) -> str:
        return f"&marker={_period(count // 2 + PROJECTS // 2, count).server_id}"

    return {
        "A month's totals": lambda s, _: s.get(
            s.admin, f"{_COMPUTE}/hostler/usage?month={_MONTH}", b'"hours"', PROJECTS
        ),
        "A page of a month's servers": lambda s, _: _page(s, _START, page),
        "That page at a deep marker": lambda s, count: _page(s, _START, page, deep(count)),
        "A page of the month's last week": lambda s, _: _page(s, _END - 7 * 86_400, page),
    }


def run(plan: Plan) -> Iterator[Figure]:
    few, many, stored, page = plan.size((1_000, 500_000, 125_000, 100), (200, 2_000, 500, 10))
    gc.set_threshold(*GC_THRESHOLD)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def store_of(name: str, servers: int) -> Store:
            return stack.enter_context(closing(Store(Path(folder, name), servers, 1)))

        stores = {count: store_of(str(count), 0) for count in (few, many)}
        for count, store in stores.items():
            _fill(store, count)
        busy = store_of("busy", stored)
        with busy.ledger.transaction() as tx:
            living = schema.servers.c.deleted_at.is_(None)
            running = tx.update(schema.servers, living, holding=_HOLDING, holding_since=_END)
        this_month = partial(
            busy.get, busy.admin, f"{_COMPUTE}/hostler/usage?month={month_of(time.time())}"
        )
        for _ in range(plan.repeat):
            for name, case in _cases(page).items():
                small, large = in_turn([partial(case, s, count) for count, s in stores.items()])
                yield Figure(f"{name}, {many:,} records", large, "ms")
                yield Figure(f"{name}, against {few:,}", large / small, "times", at_most(2))
            took = cpu_ms(partial(this_month, b'"projects"', 1))
            yield Figure(f"A month's totals, {round(running, -2):,} servers running", took, "ms")
