"""Throwaway ledgers that hold a fleet."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sa

from benchmarks.figures import CannotMeasure
from benchmarks.placing.creates import PROJECT, USER, Creates, trace_mix
from benchmarks.smt_hosts import two_cell_host
from hostler.ledger import claims, hosts, schema, server_groups, servers
from hostler.ledger.engine import bulk
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.model.allocations import Claim
from hostler.model.hosts import Inventory
from hostler.model.servers import Labels, State

POSTGRESQL = "postgresql+psycopg://postgres@127.0.0.1:5432/postgres"
HOSTS_IN_A_RACK = 40
_HOSTS_AT_ONCE = 2000


@contextmanager
def sqlite() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="hostler-") as folder:
        yield f"sqlite:///{folder}/ledger.db"


@contextmanager
def postgresql() -> Iterator[str]:
    """A database of its own, on the server that the tests use."""
    url = sa.make_url(os.environ.get("HOSTLER_TEST_POSTGRESQL", POSTGRESQL))
    name = f"hostler_bench_{uuid.uuid4().hex[:12]}"
    try:
        engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        connection = engine.connect()
    except (ImportError, sa.exc.DBAPIError) as error:
        raise CannotMeasure(f"no PostgreSQL; see HOSTLER_TEST_POSTGRESQL: {error}") from error
    with connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def plain_host(number: int) -> Inventory:
    """Of three generations. Memory differs a little from host to host, as on real ones."""
    vcpus = (96, 112, 128)[number % 3]
    return Inventory(
        vcpus=vcpus,
        memory_mb=8192 * vcpus - number % 251,
        disk_gb=8000,
        cpu_allocation_ratio=4.0,
        reserved_host_memory_mb=4096,
        rack=f"rack-{number // HOSTS_IN_A_RACK}",
    )


def numa_host(number: int) -> Inventory:
    return two_cell_host(
        small_pages=8_000_000 + 256 * (number % 251),
        huge_pages=96,
        disk_gb=4000,
        rack=f"rack-{number // HOSTS_IN_A_RACK}",
    )


@contextmanager
def fleet(
    url: str, count: int, inventory: Callable[[int], Inventory], servers_each: int = 0
) -> Iterator[Ledger]:
    """Each host holds so many active servers of the trace's sizes, with their claims."""
    migrate.upgrade(url)
    creates = Creates(trace_mix())
    with closing(Ledger(url)) as ledger:
        for first in range(0, count, _HOSTS_AT_ONCE):
            numbers = range(first, min(count, first + _HOSTS_AT_ONCE))
            reports = {f"host-{n:06}": (f"host-{n:06}", inventory(n)) for n in numbers}
            ledger.write(lambda tx: hosts.report(tx, reports))  # noqa: B023
            _settle(ledger, creates, [name for name in reports for _ in range(servers_each)])
        if ledger.database.engine.name == "postgresql":
            with ledger.read() as db:
                db.execute(sa.text("VACUUM ANALYZE"))  # as autovacuum has in a cloud of this age
        yield ledger


def accept(ledger: Ledger, creates: Creates, count: int) -> list[str]:
    """Store servers that wait for a host, as a conductor does."""
    new, new_groups = creates.take(count)
    with ledger.transaction() as tx:
        for group in new_groups:
            server_groups.add(tx, group)
        servers.add(tx, new)
    return [server.id for server in new]


def _settle(ledger: Ledger, creates: Creates, homes: list[str]) -> None:
    now = time.time()
    alike = {
        "project_id": PROJECT,
        "user_id": USER,
        "name": "server",
        "hostname": "server",
        "labels": Labels(),
        "nics": (),
        "launch_index": 0,
        "min_count": 1,
        "generation": 1,
        "state": State.ACTIVE,
        "request_id": "req",
        "holds_quota": True,
        "deleted": False,
        "created_at": now,
        "updated_at": now,
    }
    rows, held = [], []
    for host, spec in zip(homes, creates.specs(len(homes)), strict=True):
        id_ = creates.new_id()
        rows.append(alike | {"id": id_, "reservation_id": f"r-{id_}", "spec": spec, "host": host})
        held.append(Claim(id_, host, spec.flavor.amounts))
    with ledger.transaction() as tx:
        bulk.insert(tx, schema.servers, rows)
        claims.add(tx, held)
