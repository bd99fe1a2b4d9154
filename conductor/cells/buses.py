"""A conductor's connections to the brokers of its cells."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from oslo_config.cfg import ConfigOpts

from hostler.conf.cells import PREFIX, declared_cells
from hostler.model.errors import ConfigError, Unavailable
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Bus
from hostler.runtime.health import is_away

LOG = logging.getLogger(__name__)


def connect_default(conf: ConfigOpts) -> Bus:
    """Only a broker's refusal ends the start. While it is away, requests wait in the ledger."""
    try:
        return oslo_bus.connect(conf, conf.transport_url)
    except Unavailable as error:
        if not is_away(error):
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
