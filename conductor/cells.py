"""Several brokers, each with its agents, under one ledger."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from oslo_config.cfg import ConfigOpts
from prometheus_client import Gauge

from hostler.conf.cells import PREFIX, declared_cells
from hostler.ledger import hosts
from hostler.ledger.hosts import cells, processes
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.diagnostics import Diagnostics
from hostler.model.errors import ConfigError, HostlerError, Unavailable
from hostler.model.hosts import DEFAULT_CELL, Host
from hostler.model.recovery import GuestDetails
from hostler.model.tasks import Command
from hostler.rpc import oslo_bus
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import Bus
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)

Commands = list[tuple[str, Command]]  # each with its agent

# So many that one failure drops all that waits: no backlog grows behind a frozen broker.
_MOST_BATCHES = 100_000
_ROUNDS_PER_DOWN_TIME = 5
_REACHABLE = Gauge("hostler_conductor_cell_reachable", "1 if its broker takes messages.", ["cell"])


class CellSenders:
    def __init__(self, clients: Mapping[str, AgentClient]) -> None:
        self._clients = clients
        self._unknown: set[str] = set()
        # A lone cell has none to hold up, and is spared the hand-over.
        self._senders: dict[str, Batcher[Commands]] = {
            cell: Batcher(f"commands to {cell}", partial(self._deliver, cell), _MOST_BATCHES)
            for cell in clients
            if len(clients) > 1
        }

    def console_log(self, host: Host, server_id: str) -> str | None:
        return self._client(host).of(host.agent).console_log(host.name, server_id)

    def diagnostics(self, host: Host, server_id: str) -> Diagnostics | None:
        return self._client(host).of(host.agent).diagnostics(host.name, server_id)

    def examine(self, host: Host, server_ids: Iterable[str]) -> dict[str, GuestDetails]:
        return self._client(host).of(host.agent).examine(host.name, tuple(server_ids))

    def send(self, cell: str, batch: Commands) -> None:
        if cell in self._senders:
            self._senders[cell].put(batch)
        elif cell in self._clients:
            self._deliver(cell, [batch])
        elif cell not in self._unknown:
            self._unknown.add(cell)
            LOG.warning("Cannot command the hosts of cell %s: there is no [cell.%s]", cell, cell)

    def stop(self) -> None:
        stop_all(sender.stop for sender in self._senders.values())

    def _client(self, host: Host) -> AgentClient:
        if host.cell not in self._clients:
            raise Unavailable("This conductor does not know the broker of the host's cell.")
        return self._clients[host.cell]

    def _deliver(self, cell: str, batches: list[Commands]) -> None:
        try:
            for batch in batches:
                self._clients[cell].perform(batch)
        except HostlerError as error:
            count = sum(map(len, batches))
            LOG.warning("Sending up to %d commands will be tried again: %s", count, error)


class CellHealth:
    """Every `interval`, call `probe` for each cell and `judge`, each on a thread of its own."""

    def __init__(self, conf: ConfigOpts, ledger: Ledger, declared: Collection[str]) -> None:
        self._ledger, self._declared = ledger, declared
        self._agent_down_time: float = conf.service_down_time
        self._down_time: float = conf.conductor.cell_down_time
        self.interval = self._down_time / _ROUNDS_PER_DOWN_TIME
        self._reached: dict[str, float] = {}
        self._judging_since: float | None = None
        self._last_round = 0.0
        # A cloud without cells is looked at now and then, for hosts of a cell that was dropped.
        self._has_cells, self._next_look = bool(declared), 0.0
        # Whether another conductor reaches a cell that this one does not.
        self.outdone = False

    def probe(self, cell: str, ping_broker: Callable[[], None]) -> None:
        if not self._has_cells:
            return
        try:
            ping_broker()
        except Unavailable:
            _REACHABLE.labels(cell).set(0)
            raise
        _REACHABLE.labels(cell).set(1)
        self._reached[cell] = self._ledger.clock()

    def judge(self) -> None:
        if not self._has_cells and self._ledger.clock() < self._next_look:
            return
        since, self._judging_since = self._judging_since, None  # until all of this succeeds
        with self._ledger.read() as db:  # it reads every host, so no writer waits for it
            census = cells.by_health(db)
        named = (census.cut_off | census.not_cut_off) - {DEFAULT_CELL}
        self._has_cells = bool(named or self._declared)
        if not self._has_cells:
            self._next_look, self.outdone = self._ledger.clock() + self._agent_down_time, False
            return
        with self._ledger.transaction() as tx:
            # After a stall of this process or of the database, every time in the ledger is old.
            if since is None or tx.now - self._last_round > self._down_time / 2:
                since = tx.now
            latest = cells.record_reached(tx, dict(self._reached))
            ages = {c: tx.now - latest.get(c, -math.inf) for c in {DEFAULT_CELL, *named}}
            cut = self._to_cut_off(census, ages, watched=tx.now - since)
            newly_cut, restored = cut & census.not_cut_off, census.cut_off - cut
            cells.set_cut_off(tx, newly_cut, True)
            cells.set_cut_off(tx, restored, False)
            if tx.now - since >= self._agent_down_time:
                self._give_up_on_agents(tx, cut & census.heard)
        self._judging_since, self._last_round = since, tx.now
        ours = {cell for cell, at in self._reached.items() if tx.now - at <= self._down_time}
        self.outdone = any(age <= self._down_time for c, age in ages.items() if c not in ours)
        for cell in sorted(newly_cut):
            LOG.warning("No conductor reaches the broker of cell %s: it takes no new server", cell)
        for cell in sorted(restored):
            LOG.info("Cell %s takes new servers again", cell)

    def _to_cut_off(
        self, census: cells.CellsByHealth, ages: dict[str, float], watched: float
    ) -> set[str]:
        lost = {cell for cell, age in ages.items() if age > self._down_time}
        if watched < self._down_time:
            return lost & census.cut_off
        if census.heard <= lost:
            # There is nowhere else to go, so requests wait for a broker and are not refused.
            return (lost & census.cut_off) - census.heard
        # Brokers that die together pass the limit a round apart, and must not vouch for others.
        if any(ages[cell] <= self._down_time / 2 for cell in census.heard):
            return lost - {DEFAULT_CELL}
        return lost & census.cut_off

    def _give_up_on_agents(self, tx: Transaction, cut_off: set[str]) -> None:
        """As with any silent agent: its hosts must register again, or may be taken over."""
        for cell in sorted(cut_off):
            silent = processes.silent_agents(tx, tx.now - self._agent_down_time, cell)
            processes.give_up_on(tx, silent)
            hosts.mark_unheard(tx, silent)


def connect_default(conf: ConfigOpts) -> Bus:
    """Only a broker's refusal ends the start. While it is away, requests wait in the ledger."""
    try:
        return oslo_bus.connect(conf, conf.transport_url)
    except Unavailable as error:
        if not error.transient:
            raise
        LOG.warning("Starting without the broker: %s", error)
        return oslo_bus.connect(conf, conf.transport_url, lazy=True)


def connect_cells(conf: ConfigOpts, running: ExitStack) -> dict[str, Bus]:
    """Returns at once, whichever brokers are dead. They stay open until `running` closes."""
    buses: dict[str, Bus] = {}
    running.callback(lambda: stop_all(bus.close for bus in buses.values()))
    for cell, url in declared_cells(conf).items():
        try:
            buses[cell] = oslo_bus.connect(conf, url, critical=False)
        except ConfigError as error:
            raise ConfigError(f"for [{PREFIX}{cell}], {error}") from None
    return buses


def stop_all(stops: Iterable[Callable[[], None]]) -> None:
    """In parallel, since a frozen broker takes seconds to let go of, and there may be many."""
    waiting = list(stops)
    if len(waiting) == 1:
        waiting[0]()
    elif waiting:
        with ThreadPoolExecutor(len(waiting)) as pool:
            list(pool.map(lambda stop: stop(), waiting))
