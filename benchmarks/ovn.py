"""How fast ports reach OVN, beside bare ovsdbapp, and what a change costs among 50,000 ports.

All ports are on one network and in one group, which is the worst case. The ledger is SQLite, the
northbound database is a private one, and northd is stopped. Rates are by the clock. Costs are CPU
time, since waiting for a disk would hide a difference.
"""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import CannotMeasure, Figure, Plan, at_least, at_most
from conductor.ovn.sync import BATCH
from conductor.ovn.writer import Writer
from hostler import conf
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.runtime.green import GC_THRESHOLD, silence_eventlet
from tests.support.ovn import Central
from tests.support.ovn.rows import Rows

_ROUNDS = 21


class Site:
    """A ledger, OVN and a writer, with one network and one group."""

    def __init__(self, held: ExitStack) -> None:
        url = f"sqlite:///{Path(held.enter_context(tempfile.TemporaryDirectory()), 'ledger.db')}"
        migrate.upgrade(url)
        self.ledger = held.enter_context(closing(Ledger(url)))
        self.central = held.enter_context(Central())
        self.central.stop("northd")
        self.conf = conf.defaults(ovn=self.central.options | {"timeout": 600})
        self.writer = held.enter_context(closing(Writer(self.conf, self.ledger)))
        self.rows = Rows(self.ledger)
        self.subnet, self.group = self.rows.subnet(), self.rows.group()
        self.stored = 0
        self.writer.run()

    def store_ports(self, count: int) -> None:
        places = range(self.stored + 2, self.stored + 2 + count)
        for first in range(0, count, 500):
            self.rows.ports(self.subnet, places[first : first + 500], [self.group])
        self.stored += count

    def store_rule(self) -> None:
        self.rows.rule(self.group, remote_group_id=self.group.id)

    def seconds_to_write(self) -> float:
        began = time.perf_counter()
        self.writer.run()
        return time.perf_counter() - began

    def cost_to_write(self) -> tuple[float, float]:
        """The CPU seconds of the writer, and of the database's server."""
        server = Path(f"/proc/{self.central.daemons.processes['nb'].pid}/schedstat")
        began, before = time.process_time(), int(server.read_text().split()[0])
        self.writer.run()
        return time.process_time() - began, (int(server.read_text().split()[0]) - before) / 1e9

    def require_all_ports(self) -> None:
        listed = self.central.nbctl("--bare", "--columns=name", "list", "logical_switch_port")
        if len(listed.split()) != self.stored:
            raise CannotMeasure(f"OVN has {len(listed.split())} of {self.stored} ports.")


def _bare_rate(count: int) -> float:
    """Ports with an address and port security, but in no group."""
    silence_eventlet()
    from ovsdbapp.backend.ovs_idl import connection
    from ovsdbapp.schema.ovn_northbound.impl_idl import OvnNbApiIdlImpl

    class Api(OvnNbApiIdlImpl):  # type: ignore[misc]
        _ovsdb_connection = None  # or it would use that of the last pass

    with Central() as central:
        central.stop("northd")
        idl = connection.OvsdbIdl.from_server(central.nb_connection, "OVN_Northbound")
        api = Api(link := connection.Connection(idl, timeout=60))
        api.ls_add("switch").execute(check_error=True)
        began = time.perf_counter()
        for first in range(0, count, BATCH):
            with api.transaction(check_error=True) as txn:
                for n in range(first, first + BATCH):
                    both = [f"fa:16:3e:00:{n >> 8:02x}:{n & 255:02x} 10.0.{n >> 8}.{n & 255}"]
                    txn.add(api.lsp_add("switch", f"p{n}", addresses=both, port_security=both))
        rate = count / (time.perf_counter() - began)
        link.stop()
    return rate


def _rate(count: int) -> float:
    with ExitStack() as held:
        site = Site(held)
        site.store_ports(count)
        rate = count / site.seconds_to_write()
        site.require_all_ports()
    return rate


def run(plan: Plan) -> Iterator[Figure]:
    count, few, many = plan.size((2_000, 500, 50_000), (100, 10, 200))
    gc.set_threshold(*GC_THRESHOLD)
    for _ in range(plan.repeat):
        ours, bare = _rate(count), _bare_rate(count)
        yield Figure("Ports written to OVN", ours, "a second")
        yield Figure(
            "Ports written to OVN, against bare ovsdbapp", ours / bare, "times", at_least(0.5)
        )

    changes: dict[str, Callable[[Site], None]] = {
        "Writing a port": lambda site: site.store_ports(1),
        "Writing a rule": Site.store_rule,
    }
    with ExitStack() as held:
        sites = small, large = Site(held), Site(held)
        for site, stored in (small, few), (large, many):
            site.store_ports(stored)
            site.writer.run()
        for _ in range(plan.repeat):
            for name, change in changes.items():
                costs: list[list[tuple[float, float]]] = [[], []]
                for _ in range(_ROUNDS):
                    for site, taken in zip(sites, costs, strict=True):
                        change(site)
                        taken.append(site.cost_to_write())
                for part, who in enumerate(("the conductor", "ovsdb-server")):
                    less, more = (statistics.median(c[part] for c in each) for each in costs)
                    yield Figure(f"{name}, {who}, {many:,} ports", more * 1000, "ms")
                    yield Figure(
                        f"{name}, {who}, against {few:,}", more / less, "times", at_most(2)
                    )
            large.writer.close()
            large.writer = held.enter_context(closing(Writer(large.conf, large.ledger)))
            yield Figure(
                f"A full sync, the conductor, {many:,} ports", large.cost_to_write()[0], "s"
            )
        large.require_all_ports()
