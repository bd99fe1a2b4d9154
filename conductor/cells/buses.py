"""A conductor's connections to the brokers of its cells, and a sender for each."""

import logging
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from oslo_config.cfg import ConfigOpts

from hostler.conf.cells import PREFIX, declared_cells
from hostler.model.errors import ConfigError, HostlerError, Unavailable
from hostler.model.hosts import Host
from hostler.model.recovery import Examined
from hostler.model.tasks import Command
from hostler.rpc import oslo_bus
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import Bus
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)

Load = list[tuple[str, Command]]  # each with its agent

# So many that one failure drops all that waits: no backlog grows behind a frozen broker.
_MOST_LOADS = 100_000


class CellSenders:
    def __init__(self, clients: Mapping[str, AgentClient]) -> None:
        self._clients = clients
        self._unknown: set[str] = set()
        # A lone cell has none to hold up, and is spared the hand-over.
        self._senders: dict[str, Batcher[Load]] = {
            cell: Batcher(f"commands to {cell}", partial(self._deliver, cell), _MOST_LOADS)
            for cell in clients
            if len(clients) > 1
        }

    def console_log(self, host: Host, server_id: str) -> str | None:
        return self._client(host).console_log(host.agent, host.name, server_id)

    def examine(self, host: Host, server_ids: Iterable[str]) -> dict[str, Examined]:
        return self._client(host).examine(host.agent, host.name, server_ids)

    def send(self, cell: str, load: Load) -> None:
        if cell in self._senders:
            self._senders[cell].put(load)
        elif cell in self._clients:
            self._deliver(cell, [load])
        elif cell not in self._unknown:
            self._unknown.add(cell)
            LOG.warning("Cannot command the hosts of cell %s: there is no [cell.%s]", cell, cell)

    def stop(self) -> None:
        side_by_side(sender.stop for sender in self._senders.values())

    def _client(self, host: Host) -> AgentClient:
        if host.cell not in self._clients:
            raise Unavailable("This conductor does not know the broker of the host's cell.")
        return self._clients[host.cell]

    def _deliver(self, cell: str, loads: list[Load]) -> None:
        try:
            for load in loads:
                self._clients[cell].perform(load)
        except HostlerError as error:
            count = sum(map(len, loads))
            LOG.warning("Sending up to %d commands will be tried again: %s", count, error)


def connect_default(conf: ConfigOpts) -> Bus:
    """Only a broker's refusal ends the start. While it is away, requests wait in the ledger."""
    try:
        return oslo_bus.connect(conf, conf.transport_url)
    except Unavailable as error:
        if not error.transient:
            raise
        LOG.warning("Starting without the broker: %s", error)
        return oslo_bus.connect(conf, conf.transport_url, lazy=True)


def connect(conf: ConfigOpts, running: ExitStack) -> dict[str, Bus]:
    """Returns at once, whichever brokers are dead. They stay open until `running` closes."""
    buses: dict[str, Bus] = {}
    running.callback(lambda: side_by_side(bus.close for bus in buses.values()))
    for cell, url in declared_cells(conf).items():
        try:
            buses[cell] = oslo_bus.connect(conf, url, vital=False)
        except ConfigError as error:
            raise ConfigError(f"for [{PREFIX}{cell}], {error}") from None
    return buses


def side_by_side(stops: Iterable[Callable[[], None]]) -> None:
    """A frozen broker takes seconds to let go of, and there may be many."""
    waiting = list(stops)
    if len(waiting) == 1:
        waiting[0]()
    elif waiting:
        with ThreadPoolExecutor(len(waiting)) as pool:
            list(pool.map(lambda stop: stop(), waiting))
